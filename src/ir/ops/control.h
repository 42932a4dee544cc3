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
/// The values keep their types, in which a size may be one of the new symbols `varying`. In the regions such a symbol
/// is the size that its axis has at the start of the iteration, and after the loop the size that it has in the end.
struct While {
  static constexpr bool kDefinesSizes = true;
  Shape varying;
  TRANSOM_OP("while", varying);
};

}  // namespace transom
