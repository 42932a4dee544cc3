// The published limits of the Neural Engine that the rewrites keep to, and the choices that they make where sources
// disagree. docs/neural-engine.md names the sources.
#pragma once

#include <cstdint>

namespace transom::engine {

/// Of the last two axes, on every generation.
constexpr int64_t kLongestSide = 16384;
/// Of any other axis, and of the last two from M4 on.
constexpr int64_t kLongestAxis = 65536;
constexpr int64_t kWidestKernel = 13;
constexpr int64_t kHighestKernel = 29;
/// A state's last axis is a multiple of this.
constexpr int64_t kStateAlignment = 32;

/// Apple splits no layer. Others split a vocabulary into parts that come to about this many outputs.
constexpr int64_t kMostOutputsOfLayer = kLongestSide;
/// Apple has no fused attention, and writes each head by itself. Beyond this many, that would only make the file long.
constexpr int64_t kMostSeparateHeads = 128;
/// What Apple masks a score with, in place of minus infinity.
constexpr double kMask = -40000;

/// A sum of products that reaches this is infinite on M2.
constexpr double kLargestSum = 32768;
/// A slice of the last axis that does not start at 0 makes larger values infinite on M1 and M2.
constexpr double kLargestShifted = 4094;

}  // namespace transom::engine
