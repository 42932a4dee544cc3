// Python's arithmetic on sizes and floats, and the assertions that an export leaves in its graph.

#include "formats/torch/aten/scalars.h"

#include <cmath>

#include "formats/torch/aten/table.h"
#include "import/size_elements.h"
#include "transforms/fold.h"
#include "transforms/size_conditions.h"

namespace transom::torch {
namespace {

bool is_real(const Argument& x) { return x.dtype() == DType::f64; }

/// Nothing unless a scalar follows from sizes.
std::optional<SizeValue> size_value_of(Value x) {
  const std::optional<SizeValues> elements = follow_elements(x);
  return elements ? std::optional(elements->at(0)) : std::nullopt;
}

/// `x` as a constant if a few nodes compute it from constants, so that a condition on weights is decided at once.
Value folded(Builder& b, Value x, int depth = 14) {
  const Node& node = x.node();
  if (depth == 0 || node.inputs.empty() || node.types.size() != 1) return x;
  Node on_constants{.op = node.op, .types = node.types, .regions = node.regions};
  for (const Value input : node.inputs) {
    if (constant_of(on_constants.inputs.emplace_back(folded(b, input, depth - 1))) == nullptr) return x;
  }
  return fold_constants(b, on_constants).value_or(Values{x})[0];
}

/// The Python number that a tensor of one element holds.
Argument number_in(Builder& b, Value tensor, Range range = {}) {
  const Value x = b.reshape(tensor, {});
  if (is_float(x.dtype())) {
    const std::optional<double> fixed = scalar_of(x);
    return fixed ? Argument::of(*fixed) : Argument::of(SymbolicFloat{b.cast(x, DType::f64)});
  }
  check(!is_complex(x.dtype()), "is not supported for complex numbers");
  const bool is_bool = x.dtype() == DType::boolean;
  if (const std::optional<Condition> known = is_bool ? condition_of(x) : std::nullopt) return Argument::of(*known);
  if (const std::optional<SizeValue> known = size_value_of(x))
    return is_bool ? Argument::of(known->truth()) : Argument::of(known->numerator);
  const Dim size = b.to_sizes(b.cast(x, DType::i64), is_bool ? Range{0, 1} : range)[0];
  return is_bool ? Argument::of(not_equal(size, 0)) : Argument::of(size);
}

template <BinaryFn kFn>
Argument arithmetic(Call& c) {
  const DType dtype = kFn == BinaryFn::div || is_real(c["a"]) || is_real(c["b"]) ? DType::f64 : DType::i64;
  return number_in(c.b, c.b.binary(kFn, c.operand("a", dtype), c.operand("b", dtype)), c.hints().range);
}

Argument power(Call& c) {
  const std::optional<int64_t> exponent = c["b"].as<Dim>() != nullptr ? c.size("b").constant() : std::nullopt;
  if (is_real(c["a"]) || !exponent || *exponent < 0 || *exponent > 16) return arithmetic<BinaryFn::pow>(c);
  return Argument::of(Shape::filled(*exponent, c.size("a")).product());
}

Argument to_int(Call& c) { return number_in(c.b, c.operand("a", DType::i64), c.hints().range); }

template <UnaryFn kRounding>
Argument rounded(Call& c) {
  if (!is_real(c["a"])) return to_int(c);
  return number_in(c.b, c.b.cast(c.b.unary(kRounding, c.operand("a", DType::f64)), DType::i64), c.hints().range);
}

template <Condition (*kRelation)(const Dim&, const Dim&), BinaryFn kFn, bool kSwapped = false>
Argument compare(Call& c) {
  const Argument& x = c[kSwapped ? "b" : "a"];
  const Argument& y = c[kSwapped ? "a" : "b"];
  if (!is_real(x) && !is_real(y)) return Argument::of(kRelation(x.size(), y.size()));
  return number_in(c.b, c.b.binary(kFn, x.to_value(c.b, DType::f64), y.to_value(c.b, DType::f64)));
}

Argument size_of_axis(Call& c) {
  const Shape& shape = c.self_ref().type().shape;
  return Argument::of(shape[wrap_axis(c.integer("dim"), shape.rank())]);
}

Argument choose(Call& c) {
  const Dim chosen = indicator(c["b"].condition());
  return Argument::of(chosen * c.size("t") + (1 - chosen) * c.size("f"));
}

Argument assert_scalar(Call& c) {
  c.b.require(c["self"].condition(), "the model's assertion is met");
  return {};
}

Argument assert_tensor(Call& c) {
  c.b.require(number_in(c.b, folded(c.b, c.b.cast(c.self(), DType::boolean))).condition(),
              "the model's assertion is met");
  return {};
}

Argument constrain_range(Call& c) {
  if (c.has("min")) c.b.require(less_equal(c.size("min"), c.size("size")), "a size is in its stated range");
  if (c.has("max")) c.b.require(less_equal(c.size("size"), c.size("max")), "a size is in its stated range");
  c.size("size");
  return {};
}

constexpr AtenOp kOps[] = {
    {"sym_size(self, dim)", size_of_axis},
    {"sym_numel(self)", [](Call& c) { return Argument::of(c.self_ref().type().shape.product()); }},
    // A range that the file states for it comes from assertions, which would then seem to hold by themselves.
    {"item|_local_scalar_dense(self)", [](Call& c) { return number_in(c.b, folded(c.b, c.self())); }},
    {"operator.add(a, b)", arithmetic<BinaryFn::add>},
    {"operator.sub(a, b)", arithmetic<BinaryFn::sub>},
    {"operator.mul(a, b)", arithmetic<BinaryFn::mul>},
    {"operator.truediv(a, b)", arithmetic<BinaryFn::div>},
    {"operator.floordiv(a, b)", arithmetic<BinaryFn::floor_div>},
    {"operator.mod(a, b)", arithmetic<BinaryFn::mod>},
    {"operator.pow(a, b)", power},
    {"operator.pos(a)", [](Call& c) { return c["a"]; }},
    {"operator.neg(a)",
     [](Call& c) { return number_in(c.b, c.b.neg(c.operand("a", is_real(c["a"]) ? DType::f64 : DType::i64))); }},
    {"torch.sym_min(a, b)", arithmetic<BinaryFn::min>},
    {"torch.sym_max(a, b)", arithmetic<BinaryFn::max>},
    {"torch.sym_float(a)", [](Call& c) { return number_in(c.b, c.operand("a", DType::f64)); }},
    {"torch.sym_sqrt|torch._sym_sqrt(a)", [](Call& c) { return number_in(c.b, c.b.sqrt(c.operand("a", DType::f64))); }},
    {"torch.sym_int|math.trunc(a)", to_int},
    {"math.floor(a)", rounded<UnaryFn::floor>},
    {"math.ceil(a)", rounded<UnaryFn::ceil>},
    {"builtins.round(a)", rounded<UnaryFn::round>},
    {"torch.sym_ite(b, t, f)", choose},
    {"operator.eq(a, b)", compare<equal, BinaryFn::equal>},
    {"operator.ne(a, b)", compare<not_equal, BinaryFn::not_equal>},
    {"operator.lt(a, b)", compare<less, BinaryFn::less>},
    {"operator.le(a, b)", compare<less_equal, BinaryFn::less_equal>},
    {"operator.gt(a, b)", compare<less, BinaryFn::less, true>},
    {"operator.ge(a, b)", compare<less_equal, BinaryFn::less_equal, true>},
    {"operator.and_(a, b)", [](Call& c) { return Argument::of(both(c["a"].condition(), c["b"].condition())); }},
    {"operator.or_(a, b)", [](Call& c) { return Argument::of(either(c["a"].condition(), c["b"].condition())); }},
    {"torch.sym_not(a)", [](Call& c) { return Argument::of(negation(c["a"].condition())); }},
    {"_assert_scalar(self, ~assert_msg)", assert_scalar},
    {"sym_constrain_range|sym_constrain_range_for_size(size, min=None, max=None)", constrain_range},
    {"_assert_async(self, ~assert_msg=None)", assert_tensor},
    // The reader checks every tensor's type against the file anyway.
    {"_assert_tensor_metadata(~a, ~size=None, ~stride=None, ~dtype=None)", [](Call&) { return Argument(); }},
};

}  // namespace

Dim floor_of_product(Builder& b, const Dim& size, double factor) {
  check(factor > 0 && factor < 0x1p20, "the scale is {}", factor);
  const auto scaled = [&](int64_t x) {
    return x > (int64_t{1} << 40) ? Range::kUnbounded : static_cast<int64_t>(static_cast<double>(x) * factor);
  };
  if (size.is_constant()) return scaled(size.value());
  const Range range{std::max<int64_t>(scaled(std::max<int64_t>(size.range().lowest, 0)) - 1, 0),
                    scaled(size.range().highest)};
  return number_in(b, b.cast(b.floor(b.mul(b.scalar(DType::f64, size), factor)), DType::i64), range).size();
}

Family scalar_ops() { return {"Python numbers", kOps}; }

}  // namespace transom::torch
