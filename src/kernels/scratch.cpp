#include "kernels/scratch.h"

#include <new>
#include <vector>

#include <sys/mman.h>

namespace transom::kernels {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kLargePage = size_t{2} << 20;

struct ScratchStack {
  struct Level {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };
  std::vector<Level> levels;
  size_t depth = 0;
};

thread_local ScratchStack stack;

}  // namespace

std::shared_ptr<std::byte> allocate_working_memory(size_t bytes) {
  const std::align_val_t alignment{bytes >= kLargePage ? kLargePage : kCacheLine};
  auto* memory = static_cast<std::byte*>(::operator new(bytes, alignment));
#ifdef MADV_HUGEPAGE
  if (bytes >= kLargePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return {memory, [alignment](std::byte* allocated) { ::operator delete(allocated, alignment); }};
}

std::byte* detail::push_scratch(size_t bytes) {
  if (stack.depth == stack.levels.size()) stack.levels.emplace_back();
  ScratchStack::Level& level = stack.levels[stack.depth];
  if (level.bytes < bytes) level = {allocate_working_memory(bytes), bytes};
  ++stack.depth;
  return level.memory.get();
}

void detail::pop_scratch() { --stack.depth; }

}  // namespace transom::kernels
