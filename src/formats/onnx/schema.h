#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/ops/elementwise.h"

// The field numbers and codes of ONNX's protobuf messages, and the names of ops that map one to one.
namespace transom::onnx {

constexpr int kOldestReadOpset = 6;
/// A newer one is read too. What it adds to an op is refused, like any attribute or input that no reader looks at.
constexpr int kNewestKnownOpset = 29;
/// The newest is the newest that ONNX Runtime runs.
constexpr int kOldestWrittenOpset = 11;
/// Before it, Min, Max and Pow only take floats, and there is no LessOrEqual.
constexpr int kIntegerExtremesSince = 12;
constexpr int kNewestWrittenOpset = 26;
/// The domain of Transom's own ops, and the version of their meaning.
constexpr std::string_view kOwnDomain = "ai.transom";
constexpr int kOwnOpset = 1;
/// That of ONNX Runtime's own ops.
constexpr std::string_view kContributedDomain = "com.microsoft";

namespace model {
constexpr uint32_t kIrVersion = 1, kProducerName = 2, kDomain = 4, kModelVersion = 5, kDocString = 6, kGraph = 7,
                   kOpsetImport = 8, kMetadataProps = 14, kTrainingInfo = 20, kFunctions = 25;
}
namespace training_info {
constexpr uint32_t kAlgorithm = 2;
}
namespace opset {
constexpr uint32_t kDomain = 1, kVersion = 2;
}
namespace graph {
constexpr uint32_t kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12, kSparseInitializer = 15;
}
namespace node {
constexpr uint32_t kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7, kOverload = 8;
}
namespace function {
constexpr uint32_t kName = 1, kInput = 4, kOutput = 5, kNode = 7, kOpsetImport = 9, kDomain = 10, kAttributeProto = 11,
                   kOverload = 13;
}
namespace attribute {
constexpr uint32_t kName = 1, kF = 2, kI = 3, kS = 4, kT = 5, kG = 6, kFloats = 7, kInts = 8, kStrings = 9, kType = 20,
                   kRefAttrName = 21, kSparseTensor = 22;
enum Type : int64_t { real = 1, integer = 2, text = 3, subgraph = 5, integers = 7, texts = 8 };
}  // namespace attribute
namespace tensor {
constexpr uint32_t kDims = 1, kDataType = 2, kFloatData = 4, kInt32Data = 5, kInt64Data = 7, kName = 8, kRawData = 9,
                   kDoubleData = 10, kUint64Data = 11, kExternalData = 13, kDataLocation = 14;
constexpr int64_t kExternal = 1;
constexpr int64_t kUint4 = 21, kInt4 = 22;
}  // namespace tensor
namespace sparse_tensor {
constexpr uint32_t kValues = 1, kIndices = 2, kDims = 3;
}
namespace value_info {
constexpr uint32_t kName = 1, kType = 2;
constexpr uint32_t kTensorType = 1, kOptionalType = 9;  // in TypeProto
constexpr uint32_t kElemType = 1, kShape = 2;           // in TypeProto.Tensor, and the first in its Optional
constexpr uint32_t kDim = 1;                            // in TensorShapeProto
constexpr uint32_t kDimValue = 1, kDimParam = 2;        // in its Dimension
}  // namespace value_info

int64_t dtype_code(DType dtype);
DType dtype_of(int64_t code);

/// An integer type of less than a byte.
struct NarrowType {
  int64_t code;
  int bits;
  DType holder;

  IntegerLimits limits() const;
};
/// Null for any other type.
const NarrowType* narrow_type(int64_t code);

struct UnaryName {
  UnaryFn fn;
  std::string_view name;
  /// Whether ONNX Runtime has it for float64.
  bool in_double;
};
std::span<const UnaryName> unary_names();

struct BinaryName {
  BinaryFn fn;
  std::string_view name;
  std::string_view name_for_bool;
};
std::span<const BinaryName> binary_names();

/// In the order of `ReduceFn`, `PadMode` and `ScatterMode`.
constexpr std::string_view kReduceNames[] = {"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin"};
constexpr std::string_view kPadModes[] = {"constant", "reflect", "edge", "wrap"};
constexpr std::string_view kScatterModes[] = {"none", "add", "mul", "max", "min"};

}  // namespace transom::onnx
