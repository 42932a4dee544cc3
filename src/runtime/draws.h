#pragma once

#include <atomic>

#include "ir/ops/sources.h"

namespace transom {

/// The numbers that verification gives to every draw, in the source and in the written file. Each depends only on its
/// distribution and its position, so two programs get the same ones however they order or shape their draws.
Tensor pinned_draws(Distribution distribution, const Ints& shape);

/// The series of draws of one `Random` node in one session.
class DrawSeries {
 public:
  explicit DrawSeries(const Random& op);

  /// May be called from several threads at once.
  Tensor next(const Ints& shape);

 private:
  Distribution distribution_;
  uint64_t key_;
  std::atomic<uint64_t> count_ = 0;
  bool has_seed_;
};

}  // namespace transom
