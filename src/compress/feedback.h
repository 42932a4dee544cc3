#pragma once

#include "compress/moments.h"

namespace transom::compression {

/// How the error of rounding one column of a weight is to be made up for by the columns that are rounded after it.
/// All is listed in the order of rounding.
struct Feedback {
  /// Without moments, no column can make up for another. The columns of each `block` stay together.
  Feedback(const InputMoments* moments, int64_t columns, int64_t block, double damping);

  Ints order;
  /// What a squared error costs in each column, once the later ones have made up for it.
  std::vector<float> costs;
  /// The same before that.
  std::vector<float> plain_costs;
  /// Row k has the share of each earlier column's error that column k takes on. Empty if there is none.
  std::vector<float> shares;
};

}  // namespace transom::compression
