// A compressed weight is a constant like any other to the passes and the runtime, which see its decoded elements. Its
// tensor is deferred, and remembers the encoding through casts, transpositions, reshapes and scaling by a number. So a
// writer can store the weight as it came, and no pass has to know about compression in order to be right.
#pragma once

#include "weights/encoding.h"

namespace transom::compression {

/// A tensor whose elements are decoded when they are needed. Its dtype is that of the encoding's floats.
Tensor encoded_tensor(Encoding encoding);

/// `table` is [blocks..., entries, vector]. An entry's vector is laid out along `axis`. It stays encoded if it can.
Tensor looked_up(const Tensor& indices, const Tensor& table, int64_t axis);

/// `x` times a number for each of its blocks. Nothing unless it is an encoded palette without such numbers.
std::optional<Tensor> with_block_scales(const Tensor& x, const Tensor& scales);

bool is_encoded(const Tensor& x);

/// An encoding of `x` in its own shape, with floats of float16 if `x` is that, and otherwise of float32. Nothing if
/// it has none, or if float16 would lose its scales.
std::optional<Encoding> encoding_of(const Tensor& x);

}  // namespace transom::compression
