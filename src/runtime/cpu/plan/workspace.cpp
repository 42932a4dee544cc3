#include "runtime/cpu/plan/workspace.h"

#include <atomic>
#include <bit>

#include "support/process_lock.h"
#include "tensor/memory.h"

namespace transom {
namespace {

/// The allocator keeps smaller blocks at hand by itself.
constexpr size_t kSmallestLent = 32 << 10;
constexpr int64_t kRunsKept = 3;

}  // namespace

std::byte* Workspace::arena(size_t bytes) {
  if (bytes > arena_bytes_) {
    arena_bytes_ = 0;
    arena_.reset();
    arena_ = allocate_working_memory(bytes);
    arena_bytes_ = bytes;
  }
  return arena_.get();
}

std::shared_ptr<std::byte> Workspace::result(size_t bytes) {
  if (bytes < kSmallestLent) return as_writable(allocate_working_memory(bytes));
  // A cache is a little longer in each run, and mostly still fits.
  const size_t step = std::bit_floor(bytes) / 8;
  bytes = (bytes + step - 1) / step * step;
  for (auto [entry, end] = lent_.equal_range(bytes); entry != end; ++entry) {
    if (entry->second.memory.use_count() > 1) continue;
    // Whichever thread held it last has finished reading.
    std::atomic_thread_fence(std::memory_order_acquire);
    entry->second.run = run_;
    return as_writable(entry->second.memory);
  }
  return as_writable(lent_.emplace(bytes, Lent{allocate_working_memory(bytes), run_})->second.memory);
}

void Workspace::end_run() {
  ++run_;
  std::erase_if(lent_, [&](const auto& entry) { return entry.second.run + kRunsKept < run_; });
}

std::unique_ptr<Workspace> Workspaces::take() {
  const auto lock = lock_process();
  if (idle_.empty()) return std::make_unique<Workspace>();
  std::unique_ptr<Workspace> workspace = std::move(idle_.back());
  idle_.pop_back();
  return workspace;
}

void Workspaces::give_back(std::unique_ptr<Workspace> workspace) {
  workspace->end_run();
  const auto lock = lock_process();
  idle_.push_back(std::move(workspace));
}

}  // namespace transom
