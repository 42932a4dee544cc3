#pragma once

#include <string_view>

#include "tensor/tensor.h"

namespace transom {

/// Within a byte. ML Programs and ONNX pack the lowest bit first, and NeuralNetworks the highest.
enum class BitOrder : uint8_t { lowest_first, highest_first };

struct Packing {
  /// At most 32.
  int bits;
  BitOrder order;
  bool is_signed = false;
};

/// Integers that lie in `bytes` without gaps, as a tensor of `dtype`. Only the last byte may have unused bits.
Tensor unpack_bits(std::string_view bytes, const Packing& packing, DType dtype, const Ints& shape);

/// The same for at most 8 bits, as a tensor that is only unpacked where it is read.
Tensor deferred_unpacking(const Tensor& bytes, const Packing& packing, DType dtype, const Ints& shape);

/// The bytes that hold these integers in `bits` bits each, lowest bit first.
Tensor pack_bits(const Tensor& integers, int bits);

}  // namespace transom
