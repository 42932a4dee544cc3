#pragma once

#include "simd/moves.h"

// The two products of an attention for a few queries, which read keys and values once and where they lie.
namespace transom::kernels::simd {

constexpr int64_t kMostQueries = 4;

/// Keys or values of float32 or float16, as dense [count][width].
struct Positions {
  Elements elements;
  int64_t count;
  int64_t width;
};

/// scores[query * pitch + position], for queries that are dense [count][width].
void score_keys(const float* queries, int64_t count, const Positions& keys, float* scores, int64_t pitch);

/// sums[query][width], with the weights laid out like those scores.
void mix_values(const float* weights, int64_t pitch, int64_t count, const Positions& values, float* sums);

}  // namespace transom::kernels::simd
