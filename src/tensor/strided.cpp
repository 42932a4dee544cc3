#include "tensor/strided.h"

#include <algorithm>
#include <cstring>

#include "support/parallel.h"

namespace transom {
namespace {

struct Loop {
  int64_t size;
  std::array<int64_t, 4> stride;
};

/// The loops from the innermost outward, with neighbours merged wherever every layout runs straight through.
std::vector<Loop> merged_loops(const Ints& shape, std::initializer_list<Layout> layouts) {
  std::vector<Loop> loops;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Loop loop{shape[axis], {}};
    bool continues = !loops.empty();
    for (size_t i = 0; i < layouts.size(); ++i) {
      loop.stride[i] = layouts.begin()[i].strides[axis];
      continues = continues && loop.stride[i] == loops.back().stride[i] * loops.back().size;
    }
    if (continues) {
      loops.back().size *= loop.size;
    } else {
      loops.push_back(loop);
    }
  }
  if (loops.empty()) loops.push_back({1, {}});
  return loops;
}

template <size_t kWidth>
void copy_run(const std::byte* from, std::byte* to, const Run& run) {
  constexpr auto kBytes = static_cast<int64_t>(kWidth);
  from += run.start[0] * kBytes;
  to += run.start[1] * kBytes;
  const int64_t from_step = run.step[0] * kBytes;
  const int64_t to_step = run.step[1] * kBytes;
  if (from_step == kBytes && to_step == kBytes) {
    std::memcpy(to, from, run.length * kWidth);
    return;
  }
  for (int64_t i = 0, length = run.length; i < length; ++i) std::memcpy(to + i * to_step, from + i * from_step, kWidth);
}

auto* copier(size_t width) {
  switch (width) {
    case 1: return copy_run<1>;
    case 2: return copy_run<2>;
    case 4: return copy_run<4>;
    case 8: return copy_run<8>;
    default: return copy_run<16>;
  }
}

}  // namespace

Layout Layout::broadcast(const Ints& shape, size_t rank) {
  Ints strides = contiguous_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), rank - shape.size(), 0);
  return {0, strides};
}

void for_each_run(const Ints& shape, std::initializer_list<Layout> layouts, FunctionRef<void(const Run&)> visit) {
  const std::vector<Loop> loops = merged_loops(shape, layouts);
  parallel_for(element_count(shape), 1, [&](int64_t begin, int64_t end) {
    Ints index(loops.size());
    Run run{0, {}, loops[0].stride};
    const auto advance = [&](size_t level, int64_t steps) {
      index[level] += steps;
      for (size_t i = 0; i < run.start.size(); ++i) run.start[i] += steps * loops[level].stride[i];
    };
    for (size_t i = 0; i < layouts.size(); ++i) run.start[i] = layouts.begin()[i].offset;
    int64_t rest = begin;
    for (size_t level = 0; level < loops.size(); rest /= loops[level++].size) advance(level, rest % loops[level].size);

    for (int64_t at = begin; at < end; at += run.length) {
      run.length = std::min(loops[0].size - index[0], end - at);
      visit(run);
      advance(0, run.length);
      for (size_t level = 0; level + 1 < loops.size() && index[level] == loops[level].size; ++level) {
        advance(level, -loops[level].size);
        advance(level + 1, 1);
      }
    }
  });
}

void copy_strided(const Ints& shape, const Tensor& from, const Layout& source, Tensor& to, const Layout& target) {
  const auto copy = copier(byte_width(from.dtype()));
  for_each_run(shape, {source, target}, [&](const Run& run) { copy(from.data(), to.mutable_data(), run); });
}

Tensor gather_strided(const Tensor& from, const Ints& shape, const Layout& source) {
  Tensor result(from.dtype(), shape);
  copy_strided(shape, from, source, result, Layout::contiguous(shape));
  return result;
}

}  // namespace transom
