#include "ir/ops/fourier.h"

#include "ir/type_rule.h"

namespace transom {

template <>
std::span<const std::string_view> enum_names<FftKind>() {
  static constexpr std::string_view kNames[] = {"complex", "from_real", "to_real"};
  return kNames;
}

template <>
std::span<const std::string_view> enum_names<FftDivisor>() {
  static constexpr std::string_view kNames[] = {"one", "root_of_length", "length"};
  return kNames;
}

Types Fft::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  const DKind wanted = kind == FftKind::from_real ? DKind::floating : DKind::complex;
  TypeRule::expect_kind(x.dtype, wanted, wanted);
  check(byte_width(x.dtype) >= 4, "is not defined for {}", x.dtype);
  TypeRule::expect_axis(axis, x);
  rule.require(less(0, length), "a transform has at least one point");
  return {
      {kind == FftKind::to_real ? real_dtype(x.dtype) : complex_dtype(x.dtype), x.shape.with(axis, points_written())}};
}

}  // namespace transom
