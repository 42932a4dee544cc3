#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/torch/call.h"

namespace transom::torch {

/// One form of an ATen op.
///
/// The signature reads `name|other_name(self, dim=0, ~momentum=None)`, with ATen's own names, order and defaults.
/// `~` marks an argument that cannot change the result; every other one that is given must be looked at. A call
/// takes the first form whose parameters it fits, so overloads that share their parameters share a form.
///
/// In-place variants (`add_`) and copying variants of views (`permute_copy`) follow from the plain op.
struct AtenOp {
  std::string_view signature;
  Argument (*read)(Call&);
};

std::span<const AtenOp> pointwise_ops();
std::span<const AtenOp> activation_ops();
std::span<const AtenOp> view_ops();
std::span<const AtenOp> assembly_ops();
std::span<const AtenOp> indexing_ops();
std::span<const AtenOp> factory_ops();
std::span<const AtenOp> reduction_ops();
std::span<const AtenOp> product_ops();
std::span<const AtenOp> window_ops();
std::span<const AtenOp> norm_ops();
std::span<const AtenOp> fourier_ops();
std::span<const AtenOp> scalar_ops();

struct NamedArgument {
  std::string_view name;  ///< empty if it is given by position
  Argument value;
};

/// `name` has no namespace if it is in `aten`, and never an overload: "add_", "operator.floordiv".
bool is_supported(std::string_view name);
Argument call_op(Builder& b, std::string_view name, const std::vector<NamedArgument>& arguments,
                 const ResultHints& hints);

/// The names of the plain ops, sorted.
std::vector<std::string> supported_ops();

}  // namespace transom::torch
