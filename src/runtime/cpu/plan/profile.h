#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace transom {

/// How long one kernel took, with all that was fused into it.
struct Timing {
  std::string_view kernel;
  const Node* node;
  double seconds;
};

using Profile = std::vector<Timing>;

}  // namespace transom
