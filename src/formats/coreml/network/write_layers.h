#pragma once

#include "formats/coreml/network/emitter.h"
#include "ir/ops/elementwise.h"
#include "transforms/legalize.h"

namespace transom::coreml::nn {

/// Every blob is a float.
constexpr int64_t kLargestInteger = 1 << 24;

/// Accepts only the forms that are safe on a device. The numbers in its comments are those of docs/coreml.md.
Support supports_layer(const Node& node, int version);

void emit_layer(Emitter& out, const Node& node);

/// The kind of layer that computes this, or nothing.
std::string_view binary_layer(BinaryFn fn);

/// True for anything but an integer tensor with an element beyond `kLargestInteger`.
bool is_exact_as_float(const Tensor& tensor);

}  // namespace transom::coreml::nn
