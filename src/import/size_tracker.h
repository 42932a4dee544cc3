#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "import/size_elements.h"
#include "ir/builder.h"

namespace transom {

/// An interceptor for readers of formats that compute shapes with tensors. It follows the elements of every small
/// tensor as it is built, and builds `sizes` or a constant as soon as they are one again.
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
