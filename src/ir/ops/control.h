#pragma once

#include "ir/graph.h"

namespace transom {

/// (condition), with a region for each outcome. `sizes` lists the sizes of all results, one after another;
/// where the regions disagree it holds a new symbol.
struct If {
  static constexpr bool kDefinesSizes = true;
  Shape sizes;
  TRANSOM_OP("if", sizes);
};

/// (carried values...), with a region that says whether to go on and one that gives the next values.
/// The values keep their types.
struct While {
  TRANSOM_OP("while");
};

}  // namespace transom
