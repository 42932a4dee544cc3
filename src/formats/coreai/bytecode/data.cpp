#include "formats/coreai/bytecode/data.h"

#include <array>
#include <cmath>

#include "formats/coreai/bytecode/schema.h"
#include "support/checked.h"
#include "tensor/bits.h"
#include "tensor/cast.h"

namespace transom::coreai::bytecode {
namespace {

/// A float of 4 or 8 bits.
float small_float(Element element, uint8_t code) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  if (element == Element::f8e8m0) return code == 0xFF ? kNan : std::ldexp(1.0F, code - 127);
  const int exponent_bits = element == Element::f8e5m2 ? 5 : element == Element::f8e4m3fn ? 4 : 2;
  const int fraction_bits = traits_of(element).bits - 1 - exponent_bits;
  const int fraction = code & ((1 << fraction_bits) - 1);
  const int exponent = code >> fraction_bits & ((1 << exponent_bits) - 1);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  float magnitude = std::ldexp(static_cast<float>(exponent == 0 ? 2 * fraction : fraction + (1 << fraction_bits)),
                               exponent - bias - fraction_bits);
  if (element == Element::f8e5m2 && exponent == 31)
    magnitude = fraction == 0 ? std::numeric_limits<float>::infinity() : kNan;
  if (element == Element::f8e4m3fn && (code & 0x7F) == 0x7F) magnitude = kNan;
  return (code >> (exponent_bits + fraction_bits) & 1) != 0 ? -magnitude : magnitude;
}

/// Elements of a byte or less, from a byte with the bits of each.
Tensor from_codes(const Tensor& codes, const ElementTraits& traits) {
  const auto looked_up = [&]<class T>(T /*type*/, const auto& value_of) {
    std::array<T, 256> table{};
    for (int code = 0; code < 256; ++code) table[code] = static_cast<T>(value_of(code));
    Tensor values(traits.dtype, codes.shape());
    const auto* in = codes.data<uint8_t>();
    std::transform(in, in + codes.size(), values.mutable_data<T>(), [&](uint8_t code) { return table[code]; });
    return values;
  };
  if (is_float(traits.dtype)) return looked_up(float{}, [&](int code) { return small_float(traits.element, code); });
  if (traits.dtype == DType::boolean) return cast(codes, DType::boolean);
  const int sign = traits.dtype == DType::i8 ? 1 << (traits.bits - 1) : 0;
  return looked_up(uint8_t{}, [&](int code) { return ((code & ((1 << traits.bits) - 1)) ^ sign) - sign; });
}

}  // namespace

Data decode_data(const Entry& entry, const ValueType& type) {
  const bool is_resource = entry.kind == attribute::kResourceData;
  if (!is_resource) entry.expect(attribute::kInlineData);
  check(type.kind == ValueType::Kind::tensor && type.is_fixed(), "a constant cannot be {}", type);
  const ElementTraits& traits = traits_of(type.element);
  Ints shape = entry.is_splat ? Ints() : type.shape;
  std::string_view bytes = entry.bytes.view();
  // A filled tensor of bools may have all its bytes.
  if (entry.is_splat) bytes = bytes.substr(0, ceil_div(traits.bits, 8));
  const auto viewed_as = [&](DType dtype) { return tensor_from_bytes(dtype, shape, bytes, entry.bytes.owner()); };

  if (type.element == Element::c32) {
    shape.push_back(2);
    return {from_real_pairs(cast(viewed_as(DType::f16), DType::f32)), entry.is_splat};
  }
  if (traits.bits > 8 || type.element == Element::s8 || type.element == Element::u8)
    return {viewed_as(traits.dtype), entry.is_splat};
  const bool is_packed = traits.bits < 8 && (is_resource || type.element == Element::u1);
  const Tensor codes =
      is_packed ? unpack_bits(bytes, {traits.bits, BitOrder::lowest_first}, DType::u8, shape) : viewed_as(DType::u8);
  return {from_codes(codes, traits), entry.is_splat};
}

Tensor packed_elements(const Tensor& elements, Element element) {
  const int bits = traits_of(element).bits;
  return bits < 8 ? pack_bits(elements, bits) : elements;
}

}  // namespace transom::coreai::bytecode
