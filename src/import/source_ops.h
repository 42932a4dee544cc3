#pragma once

#include <string>
#include <vector>

#include "ir/location.h"

namespace transom {

/// Gathers the ops that a reader does not know, so that one error can list them all.
class UnsupportedOps {
 public:
  void add(Location location);
  /// Empty if there are none.
  std::string first_op() const { return found_.empty() ? "" : found_[0].first.op; }
  /// Fails if there are any, with each op's first place and count, and then `advice`.
  void expect_none(std::string_view advice) const;

 private:
  std::vector<std::pair<Location, int>> found_;
};

}  // namespace transom
