#pragma once

#include <map>

#include "runtime/cpu/plan/schedule.h"

namespace transom {

/// Packed weights, shared by the plans for different sizes and freed with the last of them.
class WeightCache {
 public:
  /// Gives the kernel its packed weights, which are constants. One node may have several kinds of kernel.
  void supply(fast::Weighted& kernel, const View& weights, const Node& node, std::string_view kind,
              const Schedule& schedule);

 private:
  using Key = std::tuple<const Node*, std::string_view, const std::byte*, int64_t, Ints, Ints>;

  std::map<Key, std::weak_ptr<const float>> packed_;
  size_t size_after_sweep_ = 0;
};

}  // namespace transom
