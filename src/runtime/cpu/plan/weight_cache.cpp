#include "runtime/cpu/plan/weight_cache.h"

#include "support/process_lock.h"
#include "tensor/memory.h"

namespace transom {

void WeightCache::supply(fast::Weighted& kernel, const View& weights, const Node& node, std::string_view kind,
                         const Schedule& schedule) {
  const Key key{&node, kind, schedule.constants().bytes(weights), kernel.packed_size(), weights.shape, weights.strides};
  {
    const auto lock = lock_process();
    if (std::shared_ptr<const float> packed = packed_[key].lock()) return kernel.use_packed(std::move(packed));
  }
  // The source is held too, so that its address cannot come to mean other weights.
  const auto owner = std::make_shared<std::pair<Tensor, std::shared_ptr<std::byte>>>(
      *schedule.buffer(weights.buffer).constant, allocate_working_memory(kernel.packed_size() * sizeof(float)));
  auto* const floats = reinterpret_cast<float*>(owner->second.get());
  kernel.pack(schedule.constants(), floats);
  const std::shared_ptr<const float> packed(owner, floats);
  kernel.use_packed(packed);

  const auto lock = lock_process();
  packed_[key] = packed;
  if (packed_.size() <= 2 * size_after_sweep_) return;
  std::erase_if(packed_, [](const auto& entry) { return entry.second.expired(); });
  size_after_sweep_ = packed_.size();
}

}  // namespace transom
