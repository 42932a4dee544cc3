"""Protobuf classes for the parts of a Core ML model that can be edited. All other fields pass through untouched."""

from transom._schemas import Schema

_NETWORK = "layers:NeuralNetworkLayer*=1 preprocessing:NeuralNetworkPreprocessing*=2"

_MESSAGES = {
    "Model": "specificationVersion:int32=1 description:ModelDescription=2 isUpdatable:bool=10 "
    "neuralNetworkRegressor:NeuralNetwork=303|Type neuralNetworkClassifier:NeuralNetworkClassifier=403|Type "
    "neuralNetwork:NeuralNetwork=500|Type mlProgram:Program=502|Type pipelineClassifier:PipelineHolder=200|Type "
    "pipelineRegressor:PipelineHolder=201|Type pipeline:Pipeline=202|Type "
    "nonMaximumSuppression:NonMaximumSuppression=610|Type",
    "ModelDescription": "input:FeatureDescription*=1 output:FeatureDescription*=10 predictedFeatureName:string=11 "
    "predictedProbabilitiesName:string=12 state:FeatureDescription*=13 defaultFunctionName:string=21 "
    "metadata:Metadata=100",
    "Metadata": "shortDescription:string=1 versionString:string=2 author:string=3 license:string=4 "
    "userDefined:string{}=100",
    "FeatureDescription": "name:string=1 shortDescription:string=2 type:FeatureType=3",
    "FeatureType": "int64Type:Opaque=1|Type doubleType:Opaque=2|Type stringType:Opaque=3|Type "
    "imageType:ImageFeatureType=4|Type multiArrayType:ArrayFeatureType=5|Type "
    "dictionaryType:DictionaryFeatureType=6|Type stateType:StateFeatureType=8|Type isOptional:bool=1000",
    "ImageFeatureType": "width:int64=1 height:int64=2 colorSpace:ColorSpace=3 "
    "enumeratedSizes:EnumeratedImageSizes=21|SizeFlexibility imageSizeRange:ImageSizeRange=31|SizeFlexibility",
    "EnumeratedImageSizes": "sizes:ImageSize*=1",
    "ImageSize": "width:uint64=1 height:uint64=2",
    "ImageSizeRange": "widthRange:SizeRange=1 heightRange:SizeRange=2",
    "SizeRange": "lowerBound:uint64=1 upperBound:int64=2",
    "ArrayFeatureType": "shape:int64*=1 dataType:ArrayDataType=2 enumeratedShapes:EnumeratedShapes=21|ShapeFlexibility "
    "shapeRange:ShapeRange=31|ShapeFlexibility",
    "EnumeratedShapes": "shapes:Shape*=1",
    "Shape": "shape:int64*=1",
    "ShapeRange": "sizeRanges:SizeRange*=1",
    "DictionaryFeatureType": "int64KeyType:Opaque=1|KeyType stringKeyType:Opaque=2|KeyType",
    "StateFeatureType": "arrayType:ArrayFeatureType=1|Type",
    "Opaque": "",
    "PipelineHolder": "pipeline:Pipeline=1",
    "Pipeline": "models:Model*=1 names:string*=2",
    "NonMaximumSuppression": "pickTop:PickTop=1 stringClassLabels:StringVector=100|ClassLabels "
    "int64ClassLabels:Int64Vector=101|ClassLabels iouThreshold:double=110 confidenceThreshold:double=111 "
    "confidenceInputFeatureName:string=200 coordinatesInputFeatureName:string=201 "
    "iouThresholdInputFeatureName:string=202 confidenceThresholdInputFeatureName:string=203 "
    "confidenceOutputFeatureName:string=210 coordinatesOutputFeatureName:string=211",
    "PickTop": "perClass:bool=1",
    "StringVector": "vector:string*=1",
    "Int64Vector": "vector:int64*=1",
    # Of the networks, only where they use names, and the names of their weights' files.
    "NeuralNetwork": _NETWORK,
    "NeuralNetworkClassifier": f"{_NETWORK} labelProbabilityLayerName:string=200",
    "NeuralNetworkPreprocessing": "featureName:string=1",
    "NeuralNetworkLayer": "name:string=1 input:string*=2 output:string*=3 branch:Branch=605 loop:Loop=615",
    "Branch": "ifBranch:NeuralNetwork=1 elseBranch:NeuralNetwork=2",
    "Loop": "conditionVar:string=2 conditionNetwork:NeuralNetwork=3 bodyNetwork:NeuralNetwork=4",
    "Program": "version:int64=1 functions:Function{}=2",
    "Function": "inputs:NamedValueType*=1 opset:string=2 block_specializations:Block{}=3",
    "Block": "inputs:NamedValueType*=1 outputs:string*=2 operations:Operation*=3",
    "Operation": "type:string=1 inputs:Argument{}=2 outputs:NamedValueType*=3 blocks:Block*=4 attributes:Value{}=5",
    "Value": "blobFileValue:BlobFileValue=5",
    "BlobFileValue": "fileName:string=1 offset:uint64=2",
    "NamedValueType": "name:string=1",
    "Argument": "arguments:Binding*=1",
    "Binding": "name:string=1|binding value:Value=2|binding",
}
_ENUMS = {
    "ColorSpace": {"INVALID_COLOR_SPACE": 0, "GRAYSCALE": 10, "RGB": 20, "BGR": 30, "GRAYSCALE_FLOAT16": 40},
    "ArrayDataType": {
        "INVALID_ARRAY_DATA_TYPE": 0,
        "FLOAT32": 65568,
        "DOUBLE": 65600,
        "INT32": 131104,
        "INT8": 131080,
        "FLOAT16": 65552,
    },
}

message_class = Schema("transom.coreml", "proto3", _MESSAGES, _ENUMS).message_class
