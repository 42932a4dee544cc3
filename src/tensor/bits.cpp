#include "tensor/bits.h"

#include "support/checked.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"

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
  // Nearly all narrow weights have this form, and the compiler vectorizes it.
  for (const size_t pairs = bits == 4 && order == BitOrder::lowest_first ? result.size() / 2 : 0; next < pairs;
       ++next) {
    const auto byte = static_cast<uint8_t>(bytes[next]);
    out[2 * next] = static_cast<T>(((byte & 15U) ^ sign) - sign);
    out[2 * next + 1] = static_cast<T>(((byte >> 4U) ^ sign) - sign);
  }
  for (auto i = static_cast<int64_t>(2 * next); i < result.size(); ++i) {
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

void expect_exact_bytes(size_t bytes, int64_t count, int bits) {
  check(ceil_div(checked_mul(count, bits), int64_t{8}) == static_cast<int64_t>(bytes),
        "{} bytes do not hold {} values of {} bits", bytes, count, bits);
}

class Unpacker final : public Decoder {
 public:
  Unpacker(Tensor bytes, const Packing& packing, DType dtype)
      : bytes_(std::move(bytes)), packing_(packing), dtype_(dtype) {}

  Tensor elements(int64_t begin, int64_t count) const override {
    const int64_t extra = begin % 8;
    const Tensor bytes =
        elements_of(bytes_, begin / 8 * packing_.bits, ceil_div((extra + count) * packing_.bits, int64_t{8}));
    const Tensor all = unpack_bits(bytes_of(bytes), packing_, dtype_, {extra + count});
    return {dtype_, {count}, all.data() + extra * byte_width(dtype_), owner_of(all)};
  }

  std::shared_ptr<const Decoder> transposed(const Ints& /*shape*/) const override { return nullptr; }

 private:
  Tensor bytes_;
  Packing packing_;
  DType dtype_;
};

}  // namespace

Tensor unpack_bits(std::string_view bytes, const Packing& packing, DType dtype, const Ints& shape) {
  expect_exact_bytes(bytes.size(), element_count(shape), packing.bits);
  if (packing.bits > 8) return cast(unpack_as<int64_t>(bytes, packing, DType::i64, shape), dtype);
  return cast(unpack_as<uint8_t>(bytes, packing, packing.is_signed ? DType::i8 : DType::u8, shape), dtype);
}

Tensor deferred_unpacking(const Tensor& bytes, const Packing& packing, DType dtype, const Ints& shape) {
  if (bytes.byte_size() < kSmallestDeferredBytes || packing.bits > 8)
    return unpack_bits(bytes_of(bytes), packing, dtype, shape);
  expect_exact_bytes(bytes.byte_size(), element_count(shape), packing.bits);
  return deferred_decoding(dtype, shape, std::make_shared<Unpacker>(bytes, packing, dtype));
}

Tensor pack_bits(const Tensor& integers, int bits) {
  if (bits > 8) return pack_as<int64_t>(cast(integers, DType::i64), bits);
  return pack_as<uint8_t>(cast(integers, DType::u8), bits);
}

}  // namespace transom
