#include "ir/ops/sources.h"

#include "ir/builder.h"
#include "ir/type_rule.h"
#include "tensor/cast.h"

namespace transom {
namespace {

constexpr int64_t kMostSizes = 32;

}  // namespace

Types Constant::types(TypeRule& rule) const {
  rule.expect_inputs(0, 0);
  return {Type::of(value)};
}

Types Sizes::types(TypeRule& rule) const {
  rule.expect_inputs(0, 0);
  check(dtype == DType::i32 || dtype == DType::i64, "sizes cannot be {}", dtype);
  check(!scalar || values.size() == 1, "{} is not one size", values);
  return {{dtype, scalar ? Shape() : Shape{values.rank()}}};
}

Types Iota::types(TypeRule& rule) const {
  rule.expect_inputs(0, 0);
  rule.require(less_equal(0, length), "a length is not negative");
  return {{DType::i64, {length}}};
}

Types Item::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  check(is_integer(x.dtype) && x.shape.product() == 1, "needs one integer, got {}", x);
  check(size.as_symbol() != nullptr, "{} is not a symbol", size);
  return {x};
}

template <>
std::span<const std::string_view> enum_names<Distribution>() {
  static constexpr std::string_view kNames[] = {"uniform", "normal"};
  return kNames;
}

Types Random::types(TypeRule& rule) const {
  rule.expect_inputs(0, 0);
  for (const Dim& size : shape) rule.require(less_equal(0, size), "a size is not negative");
  return {{DType::f32, shape}};
}

std::optional<Values> Random::decompose(Builder& b, const Values& /*in*/) const {
  if (shape.rank() == 1) return std::nullopt;
  return Values{b.reshape(b.build(Random{distribution, {shape.product()}, stream, seed}, {}), shape)};
}

uint64_t weight_bytes(const Graph& graph) {
  uint64_t bytes = 0;
  for_each_node(graph.body(), [&](const Node& node) {
    if (const auto* constant = node.op.as<Constant>()) bytes += constant->value.byte_size();
  });
  return bytes;
}

const Tensor* constant_of(Value value) {
  const auto* constant = value.produced_by<Constant>();
  return constant != nullptr ? &constant->value : nullptr;
}

std::optional<double> scalar_of(Value value) {
  const Tensor* tensor = constant_of(value);
  if (tensor == nullptr || tensor->size() != 1 || is_complex(tensor->dtype())) return std::nullopt;
  return to_double(*tensor);
}

std::optional<Shape> sizes_of(Value value) {
  if (const auto* sizes = value.produced_by<Sizes>()) return sizes->values;
  const Tensor* tensor = constant_of(value);
  if (tensor == nullptr || tensor->rank() > 1 || tensor->size() > kMostSizes) return std::nullopt;
  if (tensor->dtype() != DType::i32 && tensor->dtype() != DType::i64) return std::nullopt;
  return Shape::of(to_ints(*tensor));
}

}  // namespace transom
