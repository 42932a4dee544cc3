#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "tensor/cast.h"
#include "weights/methods.h"

namespace transom::compression {
namespace {

using Floats = std::vector<float>;

Floats floats_of(const Tensor& weight) {
  const Tensor wide = cast(weight, DType::f32);
  return {wide.data<float>(), wide.data<float>() + wide.size()};
}

Pruned without_zeros(const Floats& values, const Tensor& weight) {
  Tensor mask(DType::u8, weight.shape());
  auto* marks = mask.mutable_data<uint8_t>();
  Floats kept;
  for (size_t i = 0; i < values.size(); ++i) {
    // The last element stays if no other does, since devices fail on empty tensors.
    marks[i] = values[i] != 0 || (kept.empty() && i + 1 == values.size()) ? 1 : 0;
    if (marks[i] != 0) kept.push_back(values[i]);
  }
  const Ints shape{std::ssize(kept)};
  return {mask, cast(tensor_from(DType::f32, shape, std::move(kept)), weight.dtype())};
}

/// Visits the positions of each run of `length` elements along an axis. The last on the axis may be shorter.
void for_each_group(const Ints& shape, int64_t axis, int64_t length, FunctionRef<void(Ints& positions)> visit) {
  const AxisSplit split(shape, axis);
  Ints positions;
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t first = 0; first < split.length; first += length) {
      for (int64_t inner = 0; inner < split.inner; ++inner) {
        positions.clear();
        for (int64_t index = first; index < std::min(first + length, split.length); ++index)
          positions.push_back((outer * split.length + index) * split.inner + inner);
        visit(positions);
      }
    }
  }
}

Skipped too_short(int64_t axis, int64_t length) {
  return {fmt::format("axis {} does not hold two groups of {}", axis, length)};
}

}  // namespace

Outcome apply(const PruneBelow& method, const Tensor& weight) {
  Floats values = floats_of(weight);
  std::ranges::replace_if(
      values, [&](float value) { return std::abs(value) <= static_cast<float>(method.threshold); }, 0.0F);
  const double sparsity = static_cast<double>(std::ranges::count(values, 0.0F)) / static_cast<double>(values.size());
  if (sparsity < method.least_sparsity) return Skipped{fmt::format("only {:.1f}% of it would be zero", 100 * sparsity)};
  return without_zeros(values, weight);
}

Outcome apply(const PruneSmallest& method, const Tensor& weight) {
  if (method.block_size > 1 && method.block_size > weight.shape()[method.axis] / 2)
    return too_short(method.axis, method.block_size);
  Floats values = floats_of(weight);
  if (method.sparsity == 0) return without_zeros(values, weight);
  Floats norms(values.size());
  for_each_group(weight.shape(), method.axis, method.block_size, [&](const Ints& positions) {
    double squares = 0;
    for (const int64_t i : positions) squares += double{values[i]} * values[i];
    for (const int64_t i : positions) norms[i] = static_cast<float>(std::sqrt(squares));
  });
  Floats ranked = norms;
  const auto limit = ranked.begin() + static_cast<int64_t>(method.sparsity * static_cast<double>(ranked.size() - 1));
  std::ranges::nth_element(ranked, limit);
  for (size_t i = 0; i < values.size(); ++i) values[i] = norms[i] <= *limit ? 0 : values[i];
  return without_zeros(values, weight);
}

Outcome apply(const PruneInGroups& method, const Tensor& weight) {
  if (method.group_size > weight.shape()[method.axis] / 2) return too_short(method.axis, method.group_size);
  Floats values = floats_of(weight);
  for_each_group(weight.shape(), method.axis, method.group_size, [&](Ints& positions) {
    std::ranges::sort(positions, {}, [&](int64_t i) { return std::pair(std::abs(values[i]), i); });
    // What a short group lacks counts as dropped already.
    const int64_t lacking = method.group_size - std::ssize(positions);
    for (int64_t rank = 0; rank < method.dropped - lacking; ++rank) values[positions[rank]] = 0;
  });
  return without_zeros(values, weight);
}

}  // namespace transom::compression
