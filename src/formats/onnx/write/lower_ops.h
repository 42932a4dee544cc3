// Forms that avoid what ONNX Runtime lacks, or gets wrong. `scripts/test-onnx-runtime` is how such cases are found.
#pragma once

#include "ir/builder.h"

namespace transom::onnx {

/// Whether the runtime would refuse a valid node, crash on it, or compute it wrongly.
bool meets_runtime_fault(const Node& node);

/// Another form of a node that `supports_op` turns down. Nothing leaves the node to its decomposition.
std::optional<Values> lower_op(Builder& b, const Node& node);

/// The runtime folds a `Pad` with zeros into the pooling after it, whose padding is not zeros and has to be narrower
/// than its window. So such zeros are concatenated. Nothing if there are none.
std::optional<Graph> avoid_pad_fusion(const Graph& graph);

}  // namespace transom::onnx
