#pragma once

#include <unordered_map>

#include "formats/coreai/asset.h"
#include "formats/coreai/write/constant_chains.h"
#include "support/function_ref.h"
#include "transom/options.h"

namespace transom::coreai {

/// Appends ops to a function. A high-level op gets its decomposition as it is added.
class FunctionBuilder {
 public:
  /// Gives the operands of the op that ends a region.
  using Body = FunctionRef<ValueIds(const ValueIds& arguments)>;
  enum class Sight : uint8_t { isolated, sees_around };

  explicit FunctionBuilder(Function& function) : function_(function) {}

  ValueType type(ValueId value) const { return function_.types[value]; }
  Element element(ValueId value) const { return function_.types[value].element; }

  Block region(const std::vector<ValueType>& arguments, Sight sight, Body body, std::string_view terminator = "yield");
  ValueIds add(Operation op, const std::vector<ValueType>& results);
  ValueId op(std::string_view name, ValueIds operands, const ValueType& result, std::string_view mode = {});
  /// Names the result of the last op, if `value` is that.
  void label(ValueId value, const std::string& name);

  // Constants go to the start of the innermost isolated region, where small ones are shared.
  ValueId constant(const Tensor& value, Element element);
  ValueId filled(const ValueType& type, double value);
  ValueId scalar(Element element, double value) { return filled({element, {}}, value); }
  ValueId integers(const Ints& values, Element element = Element::s32);
  ValueId integer(int64_t value) { return scalar(Element::s32, static_cast<double>(value)); }

  ValueId unary(std::string_view name, ValueId x) { return op(name, {x}, type(x)); }
  /// The high-level op `broadcasting_NAME`.
  ValueId binary(std::string_view name, ValueId x, ValueId y);
  ValueId with_number(std::string_view name, ValueId x, double y) { return binary(name, x, scalar(element(x), y)); }
  ValueId where(ValueId condition, ValueId x, ValueId y);
  /// The same numbers, behind an op that the loader does not see through.
  ValueId opaque(ValueId x);
  ValueId cast(ValueId x, Element to) { return element(x) == to ? x : op("cast", {x}, type(x).with(to)); }
  /// At most one size is flexible.
  ValueId reshape(ValueId x, Ints shape);
  ValueId transpose(ValueId x, const Ints& permutation);
  /// Of uint32.
  ValueId shape_of(ValueId x);
  /// The elements of a vector from `begin` up to `end`.
  ValueId part(ValueId vector, int64_t begin, int64_t end);
  ValueId concat(ValueIds vectors);

  void aim_at(std::optional<Unit> unit) { unit_ = unit; }
  std::optional<Unit> unit() const { return unit_; }
  /// For the ops that are added from now on.
  void set_origin(LocationPtr origin) { origin_ = std::move(origin); }

 private:
  struct Constants {
    std::vector<Operation> operations;
    std::unordered_map<std::string, ValueId> shared;
  };

  ValueId add_constant(Data data, const ValueType& type);

  Function& function_;
  ConstantChains chains_;
  std::optional<Unit> unit_;
  LocationPtr origin_;
  Block* block_ = nullptr;
  Constants* constants_ = nullptr;
};

/// As far as that is known before the model runs.
Ints broadcast_shapes(const Ints& a, const Ints& b);

}  // namespace transom::coreai
