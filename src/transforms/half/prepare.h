#pragma once

#include <functional>

#include "transforms/half/narrow.h"
#include "transforms/legalize.h"

namespace transom::half {

/// Fuses and legalizes a graph, and gives its norms and masks the forms that are safe in float16.
Prepared prepare(const Graph& graph, const Target& target);

/// How a writer takes a prepared graph to half precision. It then legalizes the result.
using Narrowing = std::function<Graph(Prepared)>;

}  // namespace transom::half
