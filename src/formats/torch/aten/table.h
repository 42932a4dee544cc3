#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/torch/aten/call.h"

namespace transom::torch {

/// One form of an ATen op.
///
/// The signature reads `name|other_name(self, dim:ints=0, ~momentum=None)`, with ATen's own names, order and defaults.
/// A call takes the first form whose parameters it fits, so overloads that share their parameters share a form.
///
/// - `~` marks an argument that cannot change the result. Every other one that is given must be looked at.
/// - A parameter with a kind takes only that kind, or None: `tensor`, `number` (a Python one), `bool`, `ints` (one or
///   a list), `list` or `text`. TorchScript passes arguments by position, so kinds are what tells its overloads apart.
///
/// In-place variants (`add_`), those with `out`, and copying variants of views (`permute_copy`) follow from the plain
/// op.
struct AtenOp {
  std::string_view signature;
  Argument (*read)(Call&);
};

struct Family {
  std::string_view title;  ///< a heading of the coverage page
  std::span<const AtenOp> ops;
};

std::vector<Family> tensor_families();
std::vector<Family> nn_families();
Family scalar_ops();
Family query_ops();

struct NamedArgument {
  std::string_view name;  ///< empty if it is given by position
  Argument value;
};

/// `name` has no namespace if it is in `aten`, and never an overload: "add_", "operator.floordiv".
bool is_supported(std::string_view name);
Argument call_op(Builder& b, std::string_view name, const std::vector<NamedArgument>& arguments,
                 const ResultHints& hints);

/// The name of the parameter that each argument is for. Empty if the op takes no such arguments.
std::vector<std::string_view> parameter_names(std::string_view name, const std::vector<NamedArgument>& arguments);

/// The names of the plain ops, sorted.
std::vector<std::string> supported_ops();
/// The same, under the title of each family.
std::vector<std::pair<std::string, std::vector<std::string>>> supported_ops_by_family();

}  // namespace transom::torch
