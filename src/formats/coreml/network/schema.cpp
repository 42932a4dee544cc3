#include "formats/coreml/network/schema.h"

#include <map>

#include "support/error.h"

namespace transom::coreml::nn {
namespace {

// Messages, and their fields. A message that is not listed has none.
constexpr std::pair<std::string_view, std::string_view> kMessages[] = {
    {"network ifBranch elseBranch conditionNetwork bodyNetwork",
     "layers=1 preprocessing=2 arrayInputShapeMapping=5 imageInputShapeMapping=6 updateParams=10"},
    {"network", "stringClassLabels=100 int64ClassLabels=101 labelProbabilityLayerName=200"},
    {"stringClassLabels int64ClassLabels", "vector=1"},
    {"preprocessing", "featureName=1 scaler=10 meanImage=11"},
    {"scaler", "channelScale=10 blueBias=20 greenBias=21 redBias=22 grayBias=30"},
    {"meanImage", "meanImage=1"},
    {"inputTensor outputTensor", "rank=1 dimValue=2"},
    {"weights", "floatValue=1 float16Value=2 rawValue=30 quantization=40 isUpdatable=50"},
    {"quantization", "numberOfBits=1 linearQuantization=101 lookupTableQuantization=102"},
    {"linearQuantization", "scale=1 bias=2"},
    {"lookupTableQuantization", "floatValue=1"},

    {"layers",
     "name=1 input=2 output=3 inputTensor=4 outputTensor=5 isUpdatable=10 convolution=100 pooling=120 activation=130 "
     "innerProduct=140 embedding=150 batchnorm=160 mvn=165 l2normalize=170 softmax=175 lrn=180 crop=190 padding=200 "
     "upsample=210 resizeBilinear=211 cropResize=212 unary=220 add=230 multiply=231 average=240 scale=245 bias=250 "
     "max=260 min=261 dot=270 reduce=280 loadConstant=290 reshape=300 flatten=301 permute=310 concat=320 split=330 "
     "sequenceRepeat=340 reorganizeData=345 slice=350 simpleRecurrent=400 gru=410 uniDirectionalLSTM=420 "
     "biDirectionalLSTM=430 custom=500 copy=600 branch=605 loop=615 loopBreak=620 loopContinue=625 rangeStatic=635 "
     "rangeDynamic=640 clip=660 ceil=665 floor=670 sign=680 round=685 exp2=700 sin=710 cos=715 tan=720 asin=730 "
     "acos=735 atan=740 sinh=750 cosh=755 tanh=760 asinh=770 acosh=775 atanh=780 erf=790 gelu=795 equal=815 "
     "notEqual=820 lessThan=825 lessEqual=827 greaterThan=830 greaterEqual=832 logicalOr=840 logicalXor=845 "
     "logicalNot=850 logicalAnd=855 modBroadcastable=865 minBroadcastable=870 maxBroadcastable=875 "
     "addBroadcastable=880 powBroadcastable=885 divideBroadcastable=890 floorDivBroadcastable=895 "
     "multiplyBroadcastable=900 subtractBroadcastable=905 tile=920 stack=925 gather=930 scatter=935 gatherND=940 "
     "scatterND=945 softmaxND=950 gatherAlongAxis=952 scatterAlongAxis=954 reverse=960 reverseSeq=965 splitND=975 "
     "concatND=980 transpose=985 sliceStatic=995 sliceDynamic=1000 slidingWindows=1005 topK=1015 argMin=1020 "
     "argMax=1025 embeddingND=1040 batchedMatmul=1045 getShape=1065 loadConstantND=1070 fillLike=1080 fillStatic=1085 "
     "fillDynamic=1090 broadcastToLike=1100 broadcastToStatic=1105 broadcastToDynamic=1110 squeeze=1120 "
     "expandDims=1125 flattenTo2D=1130 reshapeLike=1135 reshapeStatic=1140 reshapeDynamic=1145 "
     "rankPreservingReshape=1150 constantPad=1155 randomNormalLike=1170 randomNormalStatic=1175 "
     "randomNormalDynamic=1180 randomUniformLike=1190 randomUniformStatic=1195 randomUniformDynamic=1200 "
     "randomBernoulliLike=1210 randomBernoulliStatic=1215 randomBernoulliDynamic=1220 categoricalDistribution=1230 "
     "reduceL1=1250 reduceL2=1255 reduceMax=1260 reduceMin=1265 reduceSum=1270 reduceProd=1275 reduceMean=1280 "
     "reduceLogSum=1285 reduceSumSquare=1290 reduceLogSumExp=1295 whereNonZero=1313 matrixBandPart=1315 "
     "lowerTriangular=1320 upperTriangular=1325 whereBroadcastable=1330 layerNormalization=1350 "
     "NonMaximumSuppression=1400 oneHot=1450 cumSum=1455 clampedReLU=1460 argSort=1461 pooling3d=1465 "
     "globalPooling3d=1466 sliceBySize=1470 convolution3d=1471"},

    {"activation activations activationsForwardLSTM activationsBackwardLSTM",
     "linear=5 ReLU=10 leakyReLU=15 thresholdedReLU=20 PReLU=25 tanh=30 scaledTanh=31 sigmoid=40 sigmoidHard=41 ELU=50 "
     "softsign=60 softplus=70 parametricSoftplus=71"},
    {"leakyReLU thresholdedReLU PReLU ELU add multiply equal notEqual", "alpha=1"},
    {"linear scaledTanh sigmoidHard parametricSoftplus clampedReLU", "alpha=1 beta=2"},
    {"lessThan lessEqual greaterThan greaterEqual", "alpha=2"},
    {"unary", "type=1 alpha=2 epsilon=3 shift=4 scale=5"},
    {"clip", "minVal=1 maxVal=2"},
    {"gelu flatten scatterND", "mode=1"},
    {"scale", "shapeScale=1 scale=2 hasBias=3 shapeBias=4 bias=5"},
    {"bias", "shape=1 bias=2"},

    {"convolution",
     "outputChannels=1 kernelChannels=2 nGroups=10 kernelSize=20 stride=30 dilationFactor=40 valid=50 same=51 "
     "isDeconvolution=60 hasBias=70 weights=90 bias=91 outputShape=100"},
    {"convolution3d",
     "outputChannels=1 inputChannels=2 nGroups=10 kernelDepth=20 kernelHeight=21 kernelWidth=22 strideDepth=31 "
     "strideHeight=32 strideWidth=33 dilationDepth=40 dilationHeight=41 dilationWidth=42 hasBias=50 weights=60 bias=61 "
     "paddingType=70 customPaddingFront=80 customPaddingBack=81 customPaddingTop=82 customPaddingBottom=83 "
     "customPaddingLeft=84 customPaddingRight=85 isDeconvolution=86 outputShape=87"},
    {"pooling",
     "type=1 kernelSize=10 stride=20 valid=30 same=31 includeLastPixel=32 avgPoolExcludePadding=50 globalPooling=60"},
    {"pooling3d",
     "type=1 kernelDepth=2 kernelHeight=3 kernelWidth=4 strideDepth=5 strideHeight=6 strideWidth=7 "
     "customPaddingFront=8 customPaddingBack=9 customPaddingTop=10 customPaddingBottom=11 customPaddingLeft=12 "
     "customPaddingRight=13 countExcludePadding=14 paddingType=15"},
    {"globalPooling3d", "type=1"},
    {"valid", "paddingAmounts=1"},
    {"same", "asymmetryMode=1"},
    {"includeLastPixel", "paddingAmounts=10"},
    {"paddingAmounts cropAmounts", "borderAmounts=10"},
    {"borderAmounts", "startEdgeSize=1 endEdgeSize=2"},
    {"innerProduct", "inputChannels=1 outputChannels=2 hasBias=10 weights=20 bias=21 int8DynamicQuantize=22"},
    {"batchedMatmul",
     "transposeA=1 transposeB=2 weightMatrixFirstDimension=5 weightMatrixSecondDimension=6 hasBias=7 weights=8 bias=9 "
     "int8DynamicQuantize=10"},
    {"embedding", "inputDim=1 outputChannels=2 hasBias=10 weights=20 bias=21"},
    {"embeddingND", "vocabSize=1 embeddingSize=2 hasBias=3 weights=20 bias=21"},
    {"dot", "cosineSimilarity=1"},
    {"batchnorm",
     "channels=1 computeMeanVar=5 instanceNormalization=6 epsilon=10 gamma=15 beta=16 mean=17 variance=18"},
    {"mvn", "acrossChannels=1 normalizeVariance=2 epsilon=3"},
    {"l2normalize", "epsilon=1"},
    {"lrn", "alpha=1 beta=2 localSize=3 k=4"},
    {"layerNormalization", "normalizedShape=1 eps=2 gamma=3 beta=4"},

    {"padding", "constant=1 reflection=2 replication=3 paddingAmounts=10"},
    {"constant fillLike fillDynamic", "value=1"},
    {"crop", "cropAmounts=1 offset=5"},
    {"upsample", "scalingFactor=1 mode=5 linearUpsampleMode=6 fractionalScalingFactor=7"},
    {"resizeBilinear", "targetSize=1 mode=2"},
    {"cropResize", "targetSize=1 normalizedCoordinates=2 mode=3 boxIndicesMode=4 spatialScale=5"},
    {"mode", "samplingMethod=1"},
    {"boxIndicesMode", "boxMode=1"},
    {"reorganizeData", "mode=1 blockSize=2"},
    {"NonMaximumSuppression", "iouThreshold=1 scoreThreshold=2 maxBoxes=3 perClassSuppression=4"},

    {"loadConstant loadConstantND", "shape=1 data=2"},
    {"fillStatic", "value=1 targetShape=2"},
    {"randomNormalLike randomNormalStatic randomNormalDynamic", "seed=1 mean=2 stdDev=3"},
    {"randomUniformLike randomUniformStatic randomUniformDynamic", "seed=1 minVal=2 maxVal=3"},
    {"randomNormalStatic randomUniformStatic", "outputShape=4"},
    {"randomBernoulliLike randomBernoulliStatic randomBernoulliDynamic", "seed=1 prob=2"},
    {"randomBernoulliStatic", "outputShape=3"},
    {"categoricalDistribution", "seed=1 numSamples=2 isLogits=3 eps=4 temperature=5"},
    {"rangeStatic", "endValue=1 startValue=2 stepSizeValue=3"},
    {"rangeDynamic", "startValue=2 stepSizeValue=3"},
    {"reshape", "targetShape=1 mode=2"},
    {"reshapeStatic rankPreservingReshape broadcastToStatic", "targetShape=1"},
    {"permute softmaxND gather gatherAlongAxis stack flattenTo2D", "axis=1"},
    {"transpose expandDims", "axes=1"},
    {"squeeze", "axes=1 squeezeAll=2"},
    {"concat", "sequenceConcat=100"},
    {"concatND", "axis=1 interleave=2"},
    {"split", "nOutputs=1"},
    {"splitND", "axis=1 numSplits=2 splitSizes=3"},
    {"sequenceRepeat", "nRepetitions=1"},
    {"tile", "reps=1"},
    {"slice", "startIndex=1 endIndex=2 stride=3 axis=4"},
    {"sliceStatic", "beginIds=1"},
    {"sliceStatic sliceDynamic", "beginMasks=2 endIds=3 endMasks=4 strides=5 squeezeMasks=6"},
    {"sliceBySize", "size=2 axis=3"},
    {"slidingWindows", "axis=1 windowSize=2 step=3"},
    {"reverse", "reverseDim=1"},
    {"reverseSeq", "batchAxis=1 sequenceAxis=2"},
    {"constantPad", "value=1 padAmounts=2 padToGivenOutputSizeMode=3"},
    {"matrixBandPart", "numLower=1 numUpper=2"},
    {"lowerTriangular upperTriangular", "k=1"},

    {"scatter scatterAlongAxis", "axis=1 mode=2"},
    {"oneHot", "oneHotVectorSize=1 axis=2 onValue=3 offValue=4"},
    {"reduce", "mode=1 epsilon=2 axis=3"},
    {"reduceL1 reduceL2 reduceMax reduceMin reduceSum reduceProd reduceMean reduceLogSum reduceSumSquare "
     "reduceLogSumExp",
     "axes=1 keepDims=2 reduceAll=3"},
    {"argMin argMax", "axis=1 removeDim=2"},
    {"argSort", "axis=1 descending=2"},
    {"topK", "axis=1 K=2 useBottomK=3"},
    {"cumSum", "axis=1 excludeFinalSum=2 reverse=3"},

    {"simpleRecurrent gru uniDirectionalLSTM biDirectionalLSTM", "inputVectorSize=1 outputVectorSize=2"},
    {"simpleRecurrent",
     "activation=10 sequenceOutput=15 hasBiasVector=20 weightMatrix=30 recursionMatrix=31 biasVector=32 "
     "reverseInput=100"},
    {"gru",
     "activations=10 sequenceOutput=15 hasBiasVectors=20 updateGateWeightMatrix=30 resetGateWeightMatrix=31 "
     "outputGateWeightMatrix=32 updateGateRecursionMatrix=50 resetGateRecursionMatrix=51 outputGateRecursionMatrix=52 "
     "updateGateBiasVector=70 resetGateBiasVector=71 outputGateBiasVector=72 reverseInput=100"},
    {"uniDirectionalLSTM", "activations=10 params=15 weightParams=20 reverseInput=100"},
    {"biDirectionalLSTM", "activationsForwardLSTM=10 activationsBackwardLSTM=11 params=15 weightParams=20"},
    {"params",
     "sequenceOutput=10 hasBiasVectors=20 forgetBias=30 hasPeepholeVectors=40 coupledInputAndForgetGate=50 "
     "cellClipThreshold=60"},
    {"weightParams",
     "inputGateWeightMatrix=1 forgetGateWeightMatrix=2 blockInputWeightMatrix=3 outputGateWeightMatrix=4 "
     "inputGateRecursionMatrix=20 forgetGateRecursionMatrix=21 blockInputRecursionMatrix=22 "
     "outputGateRecursionMatrix=23 inputGateBiasVector=40 forgetGateBiasVector=41 blockInputBiasVector=42 "
     "outputGateBiasVector=43 inputGatePeepholeVector=60 forgetGatePeepholeVector=61 outputGatePeepholeVector=62"},

    {"branch", "ifBranch=1 elseBranch=2"},
    {"loop", "maxLoopIterations=1 conditionVar=2 conditionNetwork=3 bodyNetwork=4"},
};

struct Index {
  Index() {
    for (const auto& [messages, fields] : kMessages) {
      for (const std::string_view field : split(fields, " ")) {
        const std::string_view name = field.substr(0, field.find('='));
        const auto number = static_cast<uint32_t>(parse_integer(field.substr(name.size() + 1)).value_or(0));
        for (const std::string_view message : split(messages, " ")) {
          numbers[{message, name}] = number;
          names[{message, number}] = name;
        }
      }
    }
  }

  std::map<std::pair<std::string_view, std::string_view>, uint32_t> numbers;
  std::map<std::pair<std::string_view, uint32_t>, std::string_view> names;
};

const Index& fields_index() {
  static const Index index;
  return index;
}

}  // namespace

uint32_t field_number(std::string_view message, std::string_view field) {
  const auto found = fields_index().numbers.find({message, field});
  if (found == fields_index().numbers.end()) fail_internally("{} has no field {}", message, field);
  return found->second;
}

std::optional<std::string_view> field_name(std::string_view message, uint32_t number) {
  const auto found = fields_index().names.find({message, number});
  return found == fields_index().names.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace transom::coreml::nn
