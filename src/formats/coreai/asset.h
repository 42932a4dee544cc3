// A Core AI program as plain data: MLIR in Apple's dialect `aicode`. The writer builds it, the reader and the rule
// checker consume it, and `bytecode/` moves it to and from files.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/location.h"
#include "tensor/tensor.h"

namespace transom::coreai {

constexpr int64_t kFlexible = std::numeric_limits<int64_t>::min();

/// Element types, by their numbers in the bytecode.
enum class Element : uint8_t {
  // clang-format off
  boolean = 4, f64, f32, f16, bf16, f8e5m2, f8e4m3fn, c128, c64, c32,
  s64 = 17, s32, s16, s8, s4, s2, u64, u32, u16, u8, u4, u2, u1,
  u6 = 36, u3, f4e2m1fn = 46, f8e8m0,
  // clang-format on
};

struct ElementTraits {
  Element element;
  /// As in the text form.
  std::string_view name;
  int bits;
  /// What holds it in memory.
  DType dtype;
};

std::span<const ElementTraits> all_elements();
const ElementTraits& traits_of(Element element);
/// The type that holds `dtype` in a written file, where nothing is wider than 32 bits.
Element storage_of(DType dtype);

enum class PixelFormat : uint32_t { rgb = 24, argb = 32, bgra = 0x42475241 };

struct ValueType {
  enum class Kind : uint8_t { tensor, handle, token, image };

  Element element = Element::f32;
  /// Of the tensor behind a handle, and of an image its height and width.
  Ints shape;
  Kind kind = Kind::tensor;
  PixelFormat pixels = PixelFormat::rgb;
  /// Of a sparse tensor.
  std::optional<int64_t> nonzero_count;

  int rank() const { return static_cast<int>(shape.size()); }
  bool is_fixed() const;
  ValueType with(Element other) const { return {other, shape}; }
  bool operator==(const ValueType&) const = default;
  std::string str() const;
};

/// Numbers a function's values, those in its regions included.
using ValueId = uint32_t;
using ValueIds = std::vector<ValueId>;

/// A constant's elements. One element stands for all of them. Those of less than a byte have a byte each.
struct Data {
  Tensor elements;
  bool is_splat = false;
};

struct Operation;

/// The one block of a region. Its last op ends it, and gives its results.
struct Block {
  ValueIds arguments;
  std::vector<Operation> operations;
};

struct Operation {
  /// Without its group and version: "add" for `aicode.primitive.add_v1`.
  std::string name;
  ValueIds operands;
  ValueIds results;
  std::vector<Block> regions;

  // Properties, of which an op has at most one.
  Data data;
  std::string callee;
  /// A position among the `modes_of` the op.
  int mode = 0;

  /// Our name for its result, which lines the file up with its source.
  std::string label;
  /// "model.py:41", where Apple's converter noted that.
  std::string source_line;
  /// Not stored: the source op that it was written for.
  LocationPtr origin;
};

/// Declares a function to be a well-known layer, for which a device may put its own kernel.
struct Composite {
  using Setting = std::variant<bool, int64_t, float, Ints>;

  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::pair<std::string, Setting>> settings;
  /// Not stored: the values of operands that the body takes for granted.
  std::string built_in;

  bool operator==(const Composite&) const = default;
};

struct Function {
  struct Input {
    std::string name;
    /// Of a state: the output that orders its reads and writes.
    std::string token_output;
  };

  std::string name;
  bool is_private = false;
  std::optional<Composite> composite;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::vector<ValueType> output_types;
  Block body;
  /// By `ValueId`.
  std::vector<ValueType> types;

  ValueId add_value(ValueType type);
};

struct Asset {
  std::vector<Function> functions;
  /// Whether every op and argument has a location of the kind that Apple's loader needs.
  bool has_proper_locations = true;

  /// Null if there is none of this name.
  const Function* find(std::string_view name) const;
};

/// An op with an enum as its property.
struct ModeTraits {
  std::string_view op;
  /// The attribute's number in the bytecode, and its name in the text form.
  uint64_t kind;
  std::string_view attribute;
  std::vector<std::string_view> names;
};

std::span<const ModeTraits> all_modes();
/// Null for an op without a mode.
const ModeTraits* modes_of(std::string_view op);
int mode_named(std::string_view op, std::string_view name);

/// Whether a device runs its own kernel for the op, whose region is only a decomposition.
bool is_high_level(std::string_view op);
/// Whether the op's regions see the values around it.
inline bool is_control_flow(std::string_view op) { return op == "if" || op == "while"; }

}  // namespace transom::coreai
