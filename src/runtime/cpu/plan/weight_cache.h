#pragma once

#include <map>

#include "runtime/cpu/plan/schedule.h"
#include "support/function_ref.h"

namespace transom {

/// Weights in the forms that kernels read, shared by the plans for different sizes and freed with the last of them.
/// One node may have several kinds of kernel.
class WeightCache {
 public:
  /// Gives the kernel its packed weights, which are constants.
  void supply(fast::Weighted& kernel, const View& weights, const Node& node, std::string_view kind,
              const Schedule& schedule);

  /// What `make` makes of the whole constant that `weights` is a view of. That may be null.
  template <class Form>
  std::shared_ptr<const Form> form(const View& weights, const Node& node, std::string_view kind,
                                   const Schedule& schedule,
                                   FunctionRef<std::shared_ptr<const Form>(const Tensor&)> make) {
    return std::static_pointer_cast<const Form>(
        find_or_make(weights, node, kind, 0, schedule, [&](const Tensor& source) -> Held { return make(source); }));
  }

 private:
  using Held = std::shared_ptr<const void>;
  using Key = std::tuple<const Node*, std::string_view, const void*, int64_t, int64_t, Ints, Ints>;

  Held find_or_make(const View& weights, const Node& node, std::string_view kind, int64_t size,
                    const Schedule& schedule, FunctionRef<Held(const Tensor&)> make);

  std::map<Key, std::weak_ptr<const void>> forms_;
  size_t size_after_sweep_ = 0;
};

}  // namespace transom
