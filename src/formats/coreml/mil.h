#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

// An ML Program as plain data. The writer builds it, the reader and the rule checker consume it, and package.h
// moves it to and from files.
namespace transom::coreml {

/// Specification versions.
constexpr int kIos15 = 6, kIos16 = 7, kIos17 = 8, kIos18 = 9, kIos26 = 10;
constexpr int kMostRank = 5;
constexpr int64_t kUnknown = -1;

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
  uint8 = 31,
};

struct MilType {
  MilDType dtype = MilDType::fp32;
  /// `kUnknown` where a size varies.
  Ints shape;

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
};

struct SizeRange {
  int64_t lowest;
  /// `kUnknown` for no limit.
  int64_t highest;
};

/// An input or output in the model's description.
struct Feature {
  std::string name;
  DType dtype = DType::f32;
  /// The default for an input. Empty for an output that varies.
  Ints shape;
  /// One for each axis, or none.
  std::vector<SizeRange> ranges;
};

struct MilModel {
  int version = kIos15;
  std::string opset;
  std::vector<Feature> inputs;
  std::vector<Feature> outputs;
  std::map<std::string, std::string> metadata;
  /// The function `main`.
  Block main;
};

/// The type that holds `dtype` in a program: every integer is int32, and float64 and bfloat16 are fp32.
MilDType storage_of(DType dtype);
/// Exactly; fails for a string.
DType dtype_of(MilDType dtype);

inline std::string opset_name(int version) { return "CoreML" + std::to_string(version - 1); }
int version_of_ios(int ios);
int ios_of_version(int version);

/// Words that a name may not be.
std::span<const std::string_view> reserved_words();

}  // namespace transom::coreml
