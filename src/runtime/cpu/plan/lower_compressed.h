#pragma once

#include "runtime/cpu/plan/lowering.h"

// Layers whose weights stay compressed, and whose activations may be bytes. These are only for plans that run again.
namespace transom {

/// The result of a `FakeQuantize` or a `FakeQuantizeDynamic` in float32.
fast::Bytes lower_quantizer(const Lowering& l);

/// Does x[rows..., depth] times one matrix, if that is a constant in such a form. `result` is dense.
bool multiply_compressed(const Lowering& l, const View& x, const View& matrix, const View& result);

/// Does a convolution in one group, if both its operands are bytes. `filters` is [out, in, taps...].
bool convolve_integers(const Lowering& l, const View& x, const View& filters, kernels::Window window,
                       const View& result);

/// Rows of a table that is not in memory, such as a compressed embedding, without computing the others.
Lowered lower_lookup(const Lowering& l);

}  // namespace transom
