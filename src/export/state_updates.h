#pragma once

#include "ir/program.h"
#include "transforms/rewrite.h"

namespace transom {

/// (x, part): `SliceUpdate` on all axes at once. It exists only between the last pass and a writer.
struct WindowUpdate {
  Shape begin;
  Ints step;
  TRANSOM_OP("window_update", begin, step);
};

/// A copy of the graph, made through `rewrite`, in which a `SliceUpdate` of a part of a state is one `WindowUpdate` of
/// that whole state.
Graph rebuild_with_state_updates(const Graph& graph, const Signature& signature, const NodeRewrite& rewrite);

}  // namespace transom
