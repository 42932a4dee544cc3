// Python's arithmetic on sizes and floats, and the assertions that an export leaves in its graph.

#include "formats/torch/aten/scalars.h"

#include <cmath>

#include "formats/torch/aten/table.h"

namespace transom::torch {
namespace {

using Ratio = std::pair<Dim, Dim>;

bool is_real(const Argument& x) { return x.dtype() == DType::f64; }

/// Floats with few bits, such as 0.5 and 1.25, multiply a size without rounding.
std::optional<Ratio> ratio_of(const Argument& x) {
  if (const auto* symbolic = x.as<SymbolicFloat>()) return symbolic->ratio;
  if (!is_real(x)) return Ratio(x.size(), 1);
  for (int64_t denominator = 1; denominator <= 1024 && std::abs(x.number()) < 0x1p30; denominator *= 2) {
    const double numerator = x.number() * static_cast<double>(denominator);
    if (numerator == std::floor(numerator)) return Ratio(static_cast<int64_t>(numerator), denominator);
  }
  return std::nullopt;
}

/// A quotient of sizes is rounded, but never across a whole number. Arithmetic on it could be, so that is not exact.
bool is_exact(const std::optional<Ratio>& ratio) {
  return ratio && ratio->second.is_constant() && std::has_single_bit(static_cast<uint64_t>(ratio->second.value()));
}

Argument real_arithmetic(Builder& b, BinaryFn fn, const Argument& x, const Argument& y) {
  SymbolicFloat result{b.binary(fn, x.to_value(b, DType::f64), y.to_value(b, DType::f64)), std::nullopt};
  const std::optional<Ratio> p = ratio_of(x);
  const std::optional<Ratio> q = ratio_of(y);
  if (p && q && is_exact(p) && is_exact(q)) {
    const Dim left = p->first * q->second;
    const Dim right = q->first * p->second;
    if (fn == BinaryFn::add || fn == BinaryFn::sub)
      result.ratio = {fn == BinaryFn::add ? left + right : left - right, p->second * q->second};
    if (fn == BinaryFn::mul) result.ratio = {p->first * q->first, p->second * q->second};
    if (fn == BinaryFn::div && proves(less(0, right))) result.ratio = {left, right};
  }
  return Argument::of(result);
}

template <BinaryFn kFn>
Argument arithmetic(Call& c) {
  if (kFn == BinaryFn::div || is_real(c["a"]) || is_real(c["b"])) return real_arithmetic(c.b, kFn, c["a"], c["b"]);
  const Value result = c.b.binary(kFn, c.operand("a", DType::i64), c.operand("b", DType::i64));
  return Argument::of(c.b.to_sizes(result, c.hints().range)[0]);
}

Argument power(Call& c) {
  const std::optional<int64_t> exponent = c["b"].as<Dim>() != nullptr ? c.size("b").constant() : std::nullopt;
  if (is_real(c["a"]) || !exponent || *exponent < 0 || *exponent > 16) return arithmetic<BinaryFn::pow>(c);
  return Argument::of(Shape::filled(*exponent, c.size("a")).product());
}

enum class Rounding : uint8_t { down, up, toward_zero };

Dim rounded(Builder& b, const Argument& x, Rounding rounding, Range range) {
  if (const std::optional<Ratio> ratio = ratio_of(x)) {
    const auto& [numerator, denominator] = *ratio;
    const Dim up =
        rounding == Rounding::toward_zero ? indicator(less(numerator, 0)) : Dim(rounding == Rounding::up ? 1 : 0);
    return floor_div(numerator + up * (denominator - 1), denominator);
  }
  Value value = x.to_value(b, DType::f64);
  if (rounding != Rounding::toward_zero)
    value = b.unary(rounding == Rounding::up ? UnaryFn::ceil : UnaryFn::floor, value);
  return b.to_sizes(b.cast(value, DType::i64), range)[0];
}

template <Rounding kRounding>
Argument to_int(Call& c) {
  return Argument::of(rounded(c.b, c.at(0), kRounding, c.hints().range));
}

template <Condition (*kRelation)(const Dim&, const Dim&), bool kSwapped = false>
Argument compare(Call& c) {
  const std::optional<Ratio> p = ratio_of(c[kSwapped ? "b" : "a"]);
  const std::optional<Ratio> q = ratio_of(c[kSwapped ? "a" : "b"]);
  if (!p || !q) fail("cannot compare floats that are only known at run time");
  return Argument::of(kRelation(p->first * q->second, q->first * p->second));
}

Argument item(Call& c) {
  const Value x = c.b.reshape(c.self(), {});
  if (is_float(x.dtype())) return Argument::of(SymbolicFloat{c.b.cast(x, DType::f64), std::nullopt});
  check(!is_complex(x.dtype()), "is not supported for complex numbers");
  const Dim size =
      c.b.to_sizes(c.b.cast(x, DType::i64), x.dtype() == DType::boolean ? Range{0, 1} : c.hints().range)[0];
  return x.dtype() == DType::boolean ? Argument::of(not_equal(size, 0)) : Argument::of(size);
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

Argument constrain_range(Call& c) {
  if (c.has("min")) c.b.require(less_equal(c.size("min"), c.size("size")), "a size is in its stated range");
  if (c.has("max")) c.b.require(less_equal(c.size("size"), c.size("max")), "a size is in its stated range");
  c.size("size");
  return {};
}

constexpr AtenOp kOps[] = {
    {"sym_size(self, dim)", size_of_axis},
    {"sym_numel(self)", [](Call& c) { return Argument::of(c.self_ref().type().shape.product()); }},
    {"item|_local_scalar_dense(self)", item},
    {"operator.add(a, b)", arithmetic<BinaryFn::add>},
    {"operator.sub(a, b)", arithmetic<BinaryFn::sub>},
    {"operator.mul(a, b)", arithmetic<BinaryFn::mul>},
    {"operator.truediv(a, b)", arithmetic<BinaryFn::div>},
    {"operator.floordiv(a, b)", arithmetic<BinaryFn::floor_div>},
    {"operator.mod(a, b)", arithmetic<BinaryFn::mod>},
    {"operator.pow(a, b)", power},
    {"operator.pos(a)", [](Call& c) { return c["a"]; }},
    {"operator.neg(a)",
     [](Call& c) {
       return is_real(c["a"]) ? real_arithmetic(c.b, BinaryFn::mul, c["a"], Argument::of(-1.0))
                              : Argument::of(-c.size("a"));
     }},
    {"torch.sym_min(a, b)", arithmetic<BinaryFn::min>},
    {"torch.sym_max(a, b)", arithmetic<BinaryFn::max>},
    {"torch.sym_float(a)",
     [](Call& c) {
       return Argument::of(SymbolicFloat{c.operand("a", DType::f64), ratio_of(c["a"])});
     }},
    {"torch.sym_sqrt|torch._sym_sqrt(a)",
     [](Call& c) {
       return Argument::of(SymbolicFloat{c.b.sqrt(c.operand("a", DType::f64)), std::nullopt});
     }},
    {"torch.sym_int(a)", to_int<Rounding::toward_zero>},
    {"math.trunc(x)", to_int<Rounding::toward_zero>},
    {"math.floor(x)", to_int<Rounding::down>},
    {"math.ceil(x)", to_int<Rounding::up>},
    {"torch.sym_ite(b, t, f)", choose},
    {"operator.eq(a, b)", compare<equal>},
    {"operator.ne(a, b)", compare<not_equal>},
    {"operator.lt(a, b)", compare<less>},
    {"operator.le(a, b)", compare<less_equal>},
    {"operator.gt(a, b)", compare<less, true>},
    {"operator.ge(a, b)", compare<less_equal, true>},
    {"operator.and_(a, b)", [](Call& c) { return Argument::of(both(c["a"].condition(), c["b"].condition())); }},
    {"operator.or_(a, b)", [](Call& c) { return Argument::of(either(c["a"].condition(), c["b"].condition())); }},
    {"torch.sym_not(a)", [](Call& c) { return Argument::of(negation(c["a"].condition())); }},
    {"_assert_scalar(self, ~assert_msg)", assert_scalar},
    {"sym_constrain_range|sym_constrain_range_for_size(size, min=None, max=None)", constrain_range},
    // It only rejects inputs for which the model has no result.
    {"_assert_async(~self, ~assert_msg=None)", [](Call&) { return Argument(); }},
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
  return rounded(b, real_arithmetic(b, BinaryFn::mul, Argument::of(size), Argument::of(factor)), Rounding::down, range);
}

Family scalar_ops() { return {"Python numbers", kOps}; }

}  // namespace transom::torch
