#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace transom {

/// Converts as C does: floats truncate, integers wrap, complex numbers lose their imaginary part.
/// Returns `x` itself if it has the type already.
Tensor cast(const Tensor& x, DType dtype);

Ints to_ints(const Tensor& x);
std::vector<double> to_doubles(const Tensor& x);
/// The first element.
double to_double(const Tensor& x);

Tensor tensor_of(DType dtype, Ints shape, std::vector<double> values);
Tensor zero_tensor(DType dtype, Ints shape);
Tensor integer_tensor(DType dtype, Ints shape, Ints values);

/// A complex tensor seen as real, with a last axis of 2 for the real and imaginary part.
Tensor as_real_pairs(const Tensor& complex);
Tensor from_real_pairs(const Tensor& pairs);

}  // namespace transom
