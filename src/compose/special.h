#pragma once

#include "ir/builder.h"

// Elementwise functions that no target has. Unless it says otherwise, each takes real floats.
namespace transom::compose {

// These two take any dtype.
Value is_nan(Builder& b, Value x);
Value is_infinite(Builder& b, Value x);
/// True for -0 as well. The sign of a NaN cannot be seen, and counts as positive. Takes any real dtype.
Value is_negative(Builder& b, Value x);

/// log(exp(x) + exp(y))
Value log_add_exp(Builder& b, Value x, Value y);

Value erfc(Builder& b, Value x);
/// exp(x^2) erfc(x)
Value erfcx(Builder& b, Value x);
Value erfinv(Builder& b, Value x);
/// The standard normal distribution function, its logarithm and its inverse.
Value normal_cdf(Builder& b, Value x);
Value log_normal_cdf(Builder& b, Value x);
Value normal_quantile(Builder& b, Value p);

Value log_gamma(Builder& b, Value x);
Value digamma(Builder& b, Value x);

/// The modified Bessel function of the first kind, of order 0 or 1, times exp(-|x|).
Value scaled_bessel_i(Builder& b, Value x, int order);

}  // namespace transom::compose
