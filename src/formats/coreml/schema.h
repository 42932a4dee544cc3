#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "transom/tensor.h"

// The field numbers and codes of Core ML's protobuf messages and of its weight file.
namespace transom::coreml {

namespace model {
constexpr uint32_t kSpecificationVersion = 1, kDescription = 2, kNeuralNetworkRegressor = 303,
                   kNeuralNetworkClassifier = 403, kNeuralNetwork = 500, kMlProgram = 502;
constexpr uint32_t kPipelineClassifier = 200, kPipelineRegressor = 201, kPipeline = 202, kNonMaximumSuppression = 610;
}  // namespace model
namespace pipeline {
constexpr uint32_t kModels = 1, kNames = 2;
constexpr uint32_t kPipeline = 1;  // in PipelineClassifier and PipelineRegressor
}  // namespace pipeline
namespace suppression {
constexpr uint32_t kPickTop = 1, kStringClassLabels = 100, kIouThreshold = 110, kConfidenceThreshold = 111,
                   kConfidenceInput = 200, kCoordinatesInput = 201, kIouThresholdInput = 202,
                   kConfidenceThresholdInput = 203, kConfidenceOutput = 210, kCoordinatesOutput = 211;
constexpr uint32_t kPerClass = 1, kVector = 1;
}  // namespace suppression
namespace description {
constexpr uint32_t kInput = 1, kOutput = 10, kPredictedFeatureName = 11, kPredictedProbabilitiesName = 12, kState = 13,
                   kFunctions = 20, kDefaultFunctionName = 21, kMetadata = 100;
constexpr uint32_t kUserDefined = 100;  // in Metadata
}  // namespace description
namespace signature {
constexpr uint32_t kName = 1, kInput = 2, kOutput = 3, kState = 6;
}
namespace image {
constexpr uint32_t kWidth = 1, kHeight = 2, kColorSpace = 3, kEnumeratedSizes = 21, kImageSizeRange = 31;
constexpr uint32_t kSizes = 1, kWidthRange = 1, kHeightRange = 2;
constexpr int64_t kGray = 10, kRgb = 20, kBgr = 30, kHalfGray = 40;
}  // namespace image
namespace feature {
constexpr uint32_t kName = 1, kType = 3;
constexpr uint32_t kIsOptional = 1000;                                         // in FeatureType
constexpr uint32_t kIntDefault = 41, kFloatDefault = 51, kDoubleDefault = 61;  // in ArrayFeatureType
constexpr uint32_t kInt64Type = 1, kDoubleType = 2, kStringType = 3, kImageType = 4, kMultiArrayType = 5,
                   kDictionaryType = 6, kStateType = 8;                                  // in FeatureType
constexpr uint32_t kShape = 1, kDataType = 2, kEnumeratedShapes = 21, kShapeRange = 31;  // in ArrayFeatureType
constexpr uint32_t kInt64KeyType = 1, kStringKeyType = 2;                                // in DictionaryFeatureType
constexpr uint32_t kArrayType = 1, kShapes = 1, kSizeRanges = 1, kLowerBound = 1, kUpperBound = 2;
constexpr std::pair<int64_t, DType> kDataTypes[] = {
    {65568, DType::f32}, {65552, DType::f16}, {65600, DType::f64}, {131104, DType::i32}, {131080, DType::i8}};
}  // namespace feature
namespace program {
constexpr uint32_t kVersion = 1, kFunctions = 2;
}
namespace function {
constexpr uint32_t kInputs = 1, kOpset = 2, kBlockSpecializations = 3;
}
namespace block {
constexpr uint32_t kInputs = 1, kOutputs = 2, kOperations = 3;
}
namespace operation {
constexpr uint32_t kType = 1, kInputs = 2, kOutputs = 3, kBlocks = 4, kAttributes = 5;
constexpr uint32_t kArguments = 1;                   // in Argument
constexpr uint32_t kBoundName = 1, kBoundValue = 2;  // in Argument.Binding
}  // namespace operation
namespace variable {
constexpr uint32_t kName = 1, kType = 2;
constexpr uint32_t kTensorType = 1, kListType = 2, kDictionaryType = 4, kStateType = 5;  // in ValueType
constexpr uint32_t kDataType = 1, kRank = 2, kDimensions = 3;                            // in TensorType
constexpr uint32_t kConstant = 1, kUnknownSize = 2;                                      // in Dimension
constexpr uint32_t kSize = 1, kVariadic = 1, kElementType = 1, kLength = 2, kWrappedType = 1;
constexpr uint32_t kKeyType = 1, kValueType = 2;  // in DictionaryType
}  // namespace variable
namespace value {
constexpr uint32_t kType = 2, kImmediateValue = 3, kBlobFileValue = 5;
constexpr uint32_t kTensor = 1, kList = 3;  // in ImmediateValue
constexpr uint32_t kFloats = 1, kInts = 2, kBools = 3, kStrings = 4, kLongInts = 5, kDoubles = 6,
                   kBytes = 7;  // in TensorValue
constexpr uint32_t kValues = 1;
constexpr uint32_t kFileName = 1, kOffset = 2;  // in BlobFileValue
}  // namespace value
namespace blob {
constexpr uint64_t kRecordSize = 64;
constexpr uint32_t kVersion = 2, kSentinel = 0xdeadbeef;
constexpr std::string_view kModelFolder = "@model_path/";
}  // namespace blob

}  // namespace transom::coreml
