#include "tensor/bits.h"

#include "support/checked.h"
#include "tensor/cast.h"

namespace transom {
namespace {

template <class T>
Tensor unpack_as(std::string_view bytes, const Packing& packing, DType dtype, const Ints& shape) {
  const auto [bits, order, is_signed] = packing;
  const uint64_t sign = is_signed ? uint64_t{1} << (bits - 1) : 0;
  Tensor result(dtype, shape);
  T* out = result.mutable_data<T>();
  uint64_t pending = 0;
  int pending_bits = 0;
  size_t next = 0;
  for (int64_t i = 0; i < result.size(); ++i) {
    for (; pending_bits < bits; pending_bits += 8) {
      const uint64_t byte = static_cast<uint8_t>(bytes[next++]);
      pending = order == BitOrder::lowest_first ? pending | byte << pending_bits : pending << 8 | byte;
    }
    pending_bits -= bits;
    const uint64_t field =
        (order == BitOrder::lowest_first ? pending : pending >> pending_bits) & ((uint64_t{1} << bits) - 1);
    if (order == BitOrder::lowest_first) pending >>= bits;
    out[i] = static_cast<T>((field ^ sign) - sign);
  }
  return result;
}

template <class T>
Tensor pack_as(const Tensor& integers, int bits) {
  Tensor result(DType::u8, {ceil_div(checked_mul(integers.size(), bits), int64_t{8})});
  const T* in = integers.data<T>();
  uint8_t* out = result.mutable_data<uint8_t>();
  uint64_t pending = 0;
  int pending_bits = 0;
  for (int64_t i = 0; i < integers.size(); ++i) {
    pending |= (static_cast<uint64_t>(in[i]) & ((uint64_t{1} << bits) - 1)) << pending_bits;
    for (pending_bits += bits; pending_bits >= 8; pending_bits -= 8, pending >>= 8)
      *out++ = static_cast<uint8_t>(pending);
  }
  if (pending_bits > 0) *out = static_cast<uint8_t>(pending);
  return result;
}

}  // namespace

Tensor unpack_bits(std::string_view bytes, const Packing& packing, DType dtype, const Ints& shape) {
  const int64_t count = element_count(shape);
  check(ceil_div(checked_mul(count, packing.bits), int64_t{8}) == std::ssize(bytes),
        "{} bytes do not hold {} values of {} bits", bytes.size(), count, packing.bits);
  if (packing.bits > 8) return cast(unpack_as<int64_t>(bytes, packing, DType::i64, shape), dtype);
  return cast(unpack_as<uint8_t>(bytes, packing, packing.is_signed ? DType::i8 : DType::u8, shape), dtype);
}

Tensor pack_bits(const Tensor& integers, int bits) {
  if (bits > 8) return pack_as<int64_t>(cast(integers, DType::i64), bits);
  return pack_as<uint8_t>(cast(integers, DType::u8), bits);
}

}  // namespace transom
