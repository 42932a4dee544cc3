#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/builder.h"

namespace transom {

/// One element of a small tensor, in terms of sizes. A truth is 0 or 1.
struct SizeValue {
  Dim numerator;
  /// Positive, and 1 unless the tensor holds floats.
  Dim denominator = 1;
  /// The float is only the nearest to the fraction. That still decides its floor, but no further arithmetic.
  bool rounded = false;
  /// What a truth says, if it came from one comparison.
  std::optional<Condition> claim;

  /// The condition under which this is not zero.
  Condition truth() const { return claim.value_or(not_equal(numerator, 0)); }
};

using SizeValues = std::vector<SizeValue>;

/// An interceptor for readers of formats that compute shapes with tensors.
///
/// The builder itself folds integer vectors. Exporters also take sizes through comparisons, floats and matrices, so
/// this follows the elements of every small tensor, and builds `sizes` or a constant as soon as they are one again.
/// Floats are followed as fractions, which is exact for sizes below 2^24.
class SizeTracker {
 public:
  std::optional<Values> intercept(Builder& b, const Node& node);

  /// In row-major order.
  std::optional<SizeValues> elements(Value x) const;

 private:
  std::unordered_map<size_t, SizeValues> tracked_;
  bool appending_ = false;
};

}  // namespace transom
