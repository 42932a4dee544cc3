#include "formats/coreai/write/function_builder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "formats/coreai/write/decompositions.h"
#include "tensor/cast.h"

namespace transom::coreai {
namespace {

constexpr int64_t kLargestShared = 16;

}  // namespace

Ints broadcast_shapes(const Ints& a, const Ints& b) {
  Ints shape = a.size() > b.size() ? a : b;
  const Ints& shorter = a.size() > b.size() ? b : a;
  auto size = shape.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    if (*size == 1 || (*size == kFlexible && *other != 1)) *size = *other;
  }
  return shape;
}

Block FunctionBuilder::region(const std::vector<ValueType>& arguments, Sight sight, Body body,
                              std::string_view terminator) {
  Block block;
  Constants own;
  for (const ValueType& argument : arguments) block.arguments.push_back(function_.add_value(argument));
  Block* const outer_block = std::exchange(block_, &block);
  Constants* const outer_constants = std::exchange(constants_, sight == Sight::isolated ? &own : constants_);
  add({.name = std::string(terminator), .operands = body(block.arguments)}, {});
  block_ = outer_block;
  constants_ = outer_constants;
  block.operations.insert(block.operations.begin(), std::make_move_iterator(own.operations.begin()),
                          std::make_move_iterator(own.operations.end()));
  return block;
}

ValueIds FunctionBuilder::add(Operation op, const std::vector<ValueType>& results) {
  op.origin = origin_;
  if (const auto operand = chains_.endangered(op, function_)) op.operands[*operand] = opaque(op.operands[*operand]);
  if (is_high_level(op.name)) {
    std::vector<ValueType> arguments;
    for (const ValueId operand : op.operands) arguments.push_back(type(operand));
    op.regions.push_back(region(arguments, Sight::isolated, [&](const ValueIds& in) {
      return ValueIds{decompose(*this, op.name, in, results[0])};
    }));
  }
  for (const ValueType& result : results) op.results.push_back(function_.add_value(result));
  chains_.record(op, function_);
  return block_->operations.emplace_back(std::move(op)).results;
}

ValueId FunctionBuilder::op(std::string_view name, ValueIds operands, const ValueType& result, std::string_view mode) {
  Operation made{.name = std::string(name), .operands = std::move(operands)};
  if (!mode.empty()) made.mode = mode_named(name, mode);
  return add(std::move(made), {result})[0];
}

void FunctionBuilder::label(ValueId value, const std::string& name) {
  if (block_->operations.empty()) return;
  Operation& last = block_->operations.back();
  if (last.results == ValueIds{value} && last.label.empty()) last.label = name;
}

ValueId FunctionBuilder::add_constant(Data data, const ValueType& type) {
  const auto append = [&] {
    const ValueId value = function_.add_value(type);
    constants_->operations.push_back({.name = "constant", .results = {value}, .data = data});
    chains_.record(constants_->operations.back(), function_);
    return value;
  };
  if (data.elements.size() > kLargestShared) return append();
  const std::string key = type.str().append(bytes_of(data.elements));
  const auto known = constants_->shared.find(key);
  return known != constants_->shared.end() ? known->second : constants_->shared[key] = append();
}

ValueId FunctionBuilder::constant(const Tensor& value, Element element) {
  return add_constant({transom::cast(value, traits_of(element).dtype)}, {element, value.shape()});
}

ValueId FunctionBuilder::filled(const ValueType& type, double value) {
  return add_constant({tensor_of(traits_of(type.element).dtype, {}, {value}), true}, type);
}

ValueId FunctionBuilder::integers(const Ints& values, Element element) {
  return constant(integer_tensor(traits_of(element).dtype, {std::ssize(values)}, values), element);
}

ValueId FunctionBuilder::binary(std::string_view name, ValueId x, ValueId y) {
  const bool compares = name == "greater" || name == "equal" || name == "not_equal";
  return op("broadcasting_" + std::string(name), {x, y},
            {compares ? Element::boolean : element(x), broadcast_shapes(type(x).shape, type(y).shape)});
}

ValueId FunctionBuilder::where(ValueId condition, ValueId x, ValueId y) {
  const Ints shape = broadcast_shapes(type(condition).shape, broadcast_shapes(type(x).shape, type(y).shape));
  return op("broadcasting_where", {condition, x, y}, {element(x), shape});
}

ValueId FunctionBuilder::opaque(ValueId x) {
  const DType dtype = traits_of(element(x)).dtype;
  const double least =
      is_float(dtype) ? -std::numeric_limits<double>::infinity() : static_cast<double>(integer_limits(dtype).lowest);
  return with_number("maximum", x, least);
}

ValueId FunctionBuilder::reshape(ValueId x, Ints shape) {
  const ValueType result{element(x), shape};
  if (result == type(x)) return x;
  std::ranges::replace(shape, kFlexible, -1);
  return op("reshape", {x, integers(shape, result.is_fixed() ? Element::u32 : Element::s32)}, result);
}

ValueId FunctionBuilder::transpose(ValueId x, const Ints& permutation) {
  ValueType result{element(x)};
  for (const int64_t axis : permutation) result.shape.push_back(type(x).shape[axis]);
  return op("transpose", {x, integers(permutation, Element::u32)}, result);
}

ValueId FunctionBuilder::shape_of(ValueId x) {
  const ValueType known = type(x);
  return known.is_fixed() ? integers(known.shape, Element::u32) : op("get_shape", {x}, {Element::u32, {known.rank()}});
}

ValueId FunctionBuilder::part(ValueId vector, int64_t begin, int64_t end) {
  return op("slice", {vector, integers({begin}), integers({end}), integers({1})}, {element(vector), {end - begin}});
}

ValueId FunctionBuilder::concat(ValueIds vectors) {
  ValueType result{element(vectors[0]), {0}};
  for (const ValueId vector : vectors) result.shape[0] += type(vector).shape[0];
  vectors.insert(vectors.begin(), integer(0));
  return op("concat", std::move(vectors), result);
}

}  // namespace transom::coreai
