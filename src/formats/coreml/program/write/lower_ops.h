#pragma once

#include "ir/builder.h"

namespace transom::coreml {

/// Core ML's own form of a node that is not safe on a device as it is. Nothing leaves the node to its decomposition.
std::optional<Values> lower_op(Builder& b, const Node& node);

/// Whether the node is a mean over a size that varies.
bool averages_flexible_axes(const Node& node);

}  // namespace transom::coreml
