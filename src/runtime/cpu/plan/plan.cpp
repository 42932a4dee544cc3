#include "runtime/cpu/plan/plan.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/cpu/plan/epilogue.h"
#include "simd/integer_tiles.h"
#include "support/checked.h"
#include "tensor/cast.h"

namespace transom {
namespace {

namespace simd = kernels::simd;

/// Hands out offsets, always the lowest that fits, so that what was just freed is used while it is in cache.
class Arena {
 public:
  int64_t take(int64_t bytes) {
    bytes = padded(bytes);
    const auto gap = std::ranges::find_if(gaps_, [&](const auto& entry) { return entry.second >= bytes; });
    check(gap != gaps_.end(), "the model needs more memory than there can be");
    const auto [offset, room] = *gap;
    gaps_.erase(gap);
    if (room > bytes) gaps_.emplace(offset + bytes, room - bytes);
    size_ = std::max(size_, offset + bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    auto gap = gaps_.emplace(offset, padded(bytes)).first;
    merge_with_next(gap);
    if (gap != gaps_.begin()) merge_with_next(std::prev(gap));
  }

  int64_t size() const { return size_; }

 private:
  using Gaps = std::map<int64_t, int64_t>;

  static int64_t padded(int64_t bytes) { return bytes / 64 * 64 + 64; }

  void merge_with_next(Gaps::iterator gap) {
    const auto next = std::next(gap);
    if (next == gaps_.end() || gap->first + gap->second != next->first) return;
    gap->second += next->second;
    gaps_.erase(next);
  }

  Gaps gaps_{{0, std::numeric_limits<int64_t>::max()}};
  int64_t size_ = 0;
};

/// Removes the stores and the tasks that nothing needs, and returns the last task to use each buffer, or -1.
std::vector<int> drop_unneeded(Schedule& schedule, const std::vector<Plan::Output>& outputs) {
  std::vector<Task>& tasks = schedule.tasks();
  std::vector<int> last_use(schedule.buffers().size(), -1);
  for (const Plan::Output& output : outputs) last_use[output.view.buffer] = static_cast<int>(tasks.size());
  const auto is_needed = [&](int buffer) { return last_use[buffer] >= 0; };
  for (int position = static_cast<int>(tasks.size()) - 1; position >= 0; --position) {
    Task& task = tasks[position];
    std::erase_if(task.fusion.stores, [&](const auto& store) { return !is_needed(store.place.buffer); });
    task.fusion.prune();
    const auto reads_result = [&](const fast::Fusion::Term& term) {
      return term.source && term.source->buffer == task.layer->result();
    };
    const bool runs = task.layer != nullptr ? std::ranges::any_of(task.fusion.terms, reads_result)
                                            : task.writes.empty() || std::ranges::any_of(task.writes, is_needed);
    if (!runs) task = {.name = "elementwise", .node = task.node, .fusion = std::move(task.fusion)};
    for (const std::vector<int>& used : {task.all_reads(), task.all_writes()}) {
      for (const int buffer : used) last_use[buffer] = std::max(last_use[buffer], position);
    }
  }
  return last_use;
}

}  // namespace

Plan::Plan(Schedule schedule, std::vector<Output> outputs) {
  const std::vector<int> last_use = drop_unneeded(schedule, outputs);
  const int end = static_cast<int>(schedule.tasks().size());
  std::unordered_map<int, size_t> slot_of;
  const auto add_slot = [&](int number) -> Slot* {
    if (!slot_of.try_emplace(number, slots_.size()).second) return nullptr;
    const Schedule::Buffer& buffer = schedule.buffer(number);
    return &slots_.emplace_back(Slot{number, buffer.bytes, buffer.constant, buffer.input});
  };

  Arena arena;
  std::vector<std::vector<size_t>> freed_after(end);
  for (int position = 0; position < end; ++position) {
    Task& task = schedule.tasks()[position];
    if (task.is_empty()) continue;
    std::vector<int> writes = task.all_writes();
    for (const int read : task.all_reads()) add_slot(read);
    if (task.layer != nullptr) {
      auto [epilogue, home, reads] = finishing_of(std::move(task.fusion), task.layer->result(),
                                                  task.layer->row_length(), schedule, task.layer->requantizes());
      task.layer->set_epilogue(std::move(epilogue));
      for (const int read : reads) add_slot(read);
      if (home != task.layer->result()) {
        aliases_.emplace_back(task.layer->result(), home);
        std::erase(writes, task.layer->result());
      }
    }
    for (const int write : writes) {
      Slot& slot = *add_slot(write);
      if (last_use[write] == end) {
        slot.owner = static_cast<int>(escaping_.size());
        escaping_.push_back(slots_.size() - 1);
        continue;
      }
      slot.offset = arena.take(slot.bytes);
      freed_after[last_use[write]].push_back(slots_.size() - 1);
    }
    for (const size_t slot : freed_after[position]) arena.give_back(slots_[slot].offset, slots_[slot].bytes);
    steps_.push_back(
        {task.name, task.node, task.kernel ? std::move(task.kernel) : fast::elementwise(std::move(task.fusion))});
  }
  for (Output& output : outputs) {
    add_slot(output.view.buffer);
    const size_t slot = slot_of.at(output.view.buffer);
    outputs_.emplace_back(std::move(output), slot);
  }
  buffer_count_ = schedule.buffers().size();
  arena_bytes_ = arena.size() + simd::kDotDepth<uint8_t>;
}

Tensors Plan::run(const Tensors& inputs, Workspace& workspace, Profile* profile) const {
  std::byte* const arena = workspace.arena(arena_bytes_);
  std::vector<std::byte*>& addresses = workspace.addresses;
  addresses.resize(buffer_count_);
  for (const Slot& slot : slots_) {
    const Tensor* given = slot.input >= 0 ? &inputs[slot.input] : slot.constant ? &*slot.constant : nullptr;
    addresses[slot.buffer] = given != nullptr ? const_cast<std::byte*>(given->data()) : arena + slot.offset;
  }
  std::vector<std::shared_ptr<std::byte>> owners;
  for (const size_t slot : escaping_) {
    owners.push_back(workspace.result(slots_[slot].bytes));
    addresses[slots_[slot].buffer] = owners.back().get();
  }
  for (const auto& [buffer, home] : aliases_) addresses[buffer] = addresses[home];

  const fast::Memory memory(addresses);
  for (const Step& step : steps_) {
    const Stopwatch stopwatch(profile, step.name, step.node);
    with_context([&] { return step.node->describe(); }, [&] { step.kernel->run(memory); });
  }
  Tensors results;
  results.reserve(outputs_.size());
  for (const auto& [output, index] : outputs_) {
    const Slot& slot = slots_[index];
    const auto& [view, dtype] = output;
    if (slot.input >= 0 && inputs[slot.input].dtype() == view.dtype) {
      results.push_back(cast(inputs[slot.input].reshaped(view.shape), dtype));
      continue;
    }
    std::shared_ptr<const void> owner = slot.owner >= 0 ? owners[slot.owner] : nullptr;
    if (owner == nullptr) owner = std::make_shared<Tensor>(slot.input >= 0 ? inputs[slot.input] : *slot.constant);
    results.push_back(cast(Tensor(view.dtype, view.shape, memory.bytes(view), std::move(owner)), dtype));
  }
  return results;
}

}  // namespace transom
