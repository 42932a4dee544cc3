#pragma once

#include "ir/graph.h"

namespace transom {

/// Where only a slice of a result is read, as of a transformer's first or last token, moves that slice before the
/// linear layers that lead to it, so that the other rows are never computed.
Graph trim_unread_rows(Graph graph);

}  // namespace transom
