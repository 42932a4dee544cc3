// How a writer gets each weight into the file once, and as small as the source had it.
#pragma once

#include "ir/graph.h"
#include "weights/encoding.h"

namespace transom {

/// Makes one constant of those that come from the same stored weight in the same way, as tied weights do. One that is
/// the transposition of another is computed from that. Nothing if there are no such constants.
std::optional<Graph> share_weights(const Graph& graph);

/// The form in which a constant is worth storing, if it is a compressed weight.
std::optional<compression::Encoding> stored_encoding(const Tensor& constant);

/// Replaces each compressed weight that the target has no op for by the arithmetic that decodes it from packed bytes. A
/// runtime folds that as it loads the model. Nothing if there are no compressed weights.
std::optional<Graph> decode_weights(const Graph& graph, FunctionRef<bool(const Tensor&)> is_native);

bool has_encoded_weights(const Graph& graph);

}  // namespace transom
