#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ops/elementwise.h"

// The field numbers and codes of ONNX's protobuf messages, and the names of ops that map one to one.
namespace transom::onnx {

constexpr int kOldestOpset = 18;
constexpr int kNewestOpset = 23;

namespace model {
constexpr uint32_t kIrVersion = 1, kProducerName = 2, kGraph = 7, kOpsetImport = 8, kMetadataProps = 14;
}
namespace opset {
constexpr uint32_t kDomain = 1, kVersion = 2;
}
namespace graph {
constexpr uint32_t kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12, kSparseInitializer = 15;
}
namespace node {
constexpr uint32_t kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7;
}
namespace attribute {
constexpr uint32_t kName = 1, kF = 2, kI = 3, kS = 4, kT = 5, kG = 6, kInts = 8, kType = 20;
enum Type : int64_t { real = 1, integer = 2, text = 3, subgraph = 5, integers = 7 };
}  // namespace attribute
namespace tensor {
constexpr uint32_t kDims = 1, kDataType = 2, kFloatData = 4, kInt32Data = 5, kInt64Data = 7, kName = 8, kRawData = 9,
                   kDoubleData = 10, kExternalData = 13, kDataLocation = 14;
constexpr int64_t kExternal = 1;
}  // namespace tensor
namespace value_info {
constexpr uint32_t kName = 1, kType = 2;
constexpr uint32_t kTensorType = 1;               // in TypeProto
constexpr uint32_t kElemType = 1, kShape = 2;     // in TypeProto.Tensor
constexpr uint32_t kDim = 1;                      // in TensorShapeProto
constexpr uint32_t kDimValue = 1, kDimParam = 2;  // in its Dimension
}  // namespace value_info

int64_t dtype_code(DType dtype);
DType dtype_of(int64_t code);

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
