#include "simd/scratch.h"

#include <vector>

#include "tensor/memory.h"

namespace transom::kernels {
namespace {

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

std::byte* detail::push_scratch(size_t bytes) {
  if (stack.depth == stack.levels.size()) stack.levels.emplace_back();
  ScratchStack::Level& level = stack.levels[stack.depth];
  if (level.bytes < bytes) level = {allocate_working_memory(bytes), bytes};
  ++stack.depth;
  return level.memory.get();
}

void detail::pop_scratch() { --stack.depth; }

}  // namespace transom::kernels
