#include "runtime/draws.h"

#include <random>

#include "reference/kernels/training.h"

namespace transom {
namespace {

Tensor drawn(Distribution distribution, const Ints& shape, uint64_t key, uint64_t stream) {
  Tensor numbers(DType::f32, shape);
  (distribution == Distribution::normal ? kernels::normal : kernels::uniform)(key, stream, numbers);
  return numbers;
}

/// Taken anew for each draw, so that the children of a forked process do not all draw the same.
uint64_t entropy() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

Tensor pinned_draws(Distribution distribution, const Ints& shape) { return drawn(distribution, shape, 0, 0); }

DrawSeries::DrawSeries(const Random& op)
    : distribution_(op.distribution), key_(op.seed), has_seed_(op.seed != Random::kNoSeed) {}

Tensor DrawSeries::next(const Ints& shape) {
  return drawn(distribution_, shape, has_seed_ ? key_ : entropy(), count_++);
}

}  // namespace transom
