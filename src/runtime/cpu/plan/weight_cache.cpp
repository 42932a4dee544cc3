#include "runtime/cpu/plan/weight_cache.h"

#include "support/process_lock.h"
#include "tensor/deferred.h"
#include "tensor/memory.h"

namespace transom {

void WeightCache::supply(fast::Weighted& kernel, const View& weights, const Node& node, std::string_view kind,
                         const Schedule& schedule) {
  const Held packed = find_or_make(weights, node, kind, kernel.packed_size(), schedule, [&](const Tensor& source) {
    const std::shared_ptr<std::byte> floats = allocate_working_memory(kernel.packed_size() * sizeof(float));
    Tensor elements = lease(source);
    kernel.pack(fast::Memory({}).with(weights.buffer, elements.mutable_data()), reinterpret_cast<float*>(floats.get()));
    return floats;
  });
  kernel.use_packed(std::static_pointer_cast<const float>(packed));
}

WeightCache::Held WeightCache::find_or_make(const View& weights, const Node& node, std::string_view kind, int64_t size,
                                            const Schedule& schedule, FunctionRef<Held(const Tensor&)> make) {
  const Tensor& source = *schedule.buffer(weights.buffer).constant;
  const Key key{&node, kind, identity_of(source), weights.offset, size, weights.shape, weights.strides};
  {
    const auto lock = lock_process();
    if (Held known = forms_[key].lock()) return known;
  }
  // The source is held too, so that its identity cannot come to mean other weights.
  const auto owner = std::make_shared<std::pair<Tensor, Held>>(source, make(source));
  if (owner->second == nullptr) return nullptr;
  Held made(owner, owner->second.get());

  const auto lock = lock_process();
  forms_[key] = made;
  if (forms_.size() > 2 * size_after_sweep_) {
    std::erase_if(forms_, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep_ = forms_.size();
  }
  return made;
}

}  // namespace transom
