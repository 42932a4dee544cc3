#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/coreml/description.h"
#include "ir/location.h"
#include "tensor/tensor.h"

// An ML Program as plain data. The writer builds it, the reader and the rule checker consume it, and package.h
// moves it to and from files.
namespace transom::coreml {

/// The element types of MIL.proto that occur in networks.
enum class MilDType : uint8_t {
  boolean = 1,
  string = 2,
  fp16 = 10,
  fp32 = 11,
  fp64 = 12,
  bf16 = 13,
  int8 = 21,
  int16 = 22,
  int32 = 23,
  int64 = 24,
  int4 = 25,
  uint8 = 31,
  uint16 = 32,
  uint32 = 33,
  uint4 = 35,
  uint2 = 36,
  uint1 = 37,
  uint6 = 38,
  uint3 = 39,
};

enum class MilKind : uint8_t { tensor, list, state, dictionary };

/// For a list or a state, the dtype and shape are those of the tensors in it. A dictionary maps its dtype to fp64.
struct MilType {
  MilDType dtype = MilDType::fp32;
  /// `kUnknown` where a size varies.
  Ints shape;
  MilKind kind = MilKind::tensor;
  /// Of a list.
  int64_t length = kUnknown;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const MilType&) const = default;
};

struct Variable {
  std::string name;
  MilType type;
};

struct Operation;

struct Block {
  std::vector<Variable> inputs;
  std::vector<Operation> operations;
  std::vector<std::string> outputs;
};

struct Operation {
  std::string type;
  /// The names bound to each parameter.
  std::map<std::string, std::vector<std::string>, std::less<>> inputs;
  std::vector<Variable> outputs;
  std::vector<Block> blocks;
  // Of a `const`, by its type.
  Tensor value;
  std::string text;
  std::vector<std::string> texts;
  /// Empty for that of its first output.
  std::string name;
  /// Not stored: the source op that it was written for.
  LocationPtr origin;
};

/// One function of a model.
struct MilModel : Description {
  std::string opset;
  Block main;
};

/// The type that holds `dtype` in a program: every integer is int32, and float64 and bfloat16 are fp32.
MilDType storage_of(DType dtype);
/// The type that holds `dtype` in a graph. Fails for a string.
DType dtype_of(MilDType dtype);
/// Of one element in a file.
int bit_width(MilDType dtype);

inline std::string opset_name(int version) { return "CoreML" + std::to_string(version - 1); }
int version_of_ios(int ios);
int ios_of_version(int version);

/// Words that a name may not be.
std::span<const std::string_view> reserved_words();

}  // namespace transom::coreml
