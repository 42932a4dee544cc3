#include "compress/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compress/matrices.h"
#include "ir/ops/ops.h"
#include "support/error.h"

namespace transom::compression {
namespace {

constexpr int64_t kMostFloatsAtOnce = int64_t{1} << 28;
/// Of an image, so many positions are enough from one sample.
constexpr int64_t kMostPatches = 1024;

/// Weights whose layers read the same operands in the same way, as the query, key and value of an attention do.
struct Group {
  std::vector<Reader> readers;
  std::vector<size_t> weights;
  int64_t columns;
  std::optional<FakeQuantize> rounding;
  InputMoments moments;
};

bool can_watch(const Reader& reader, const Weight& weight, const std::vector<Function>& functions) {
  const Op& op = reader.node->op;
  const bool is_dense = op.as<Linear>() || (op.as<Conv>() && op.as<Conv>()->groups == 1) ||
                        (op.as<MatMul>() && !op.as<MatMul>()->transpose_a);
  return is_dense && reader.is_at_top_level && !functions[reader.function].fitting.empty() &&
         weight.columns * weight.columns <= 2 * kMostFloatsAtOnce;
}

bool read_alike(const Reader& a, const Reader& b) {
  const auto kernel = [](const Reader& reader) { return reader.node->inputs[1].shape().from(1); };
  return a.function == b.function && a.node->inputs[0] == b.node->inputs[0] && a.node->op == b.node->op &&
         kernel(a) == kernel(b);
}

/// The windows of a convolution as rows, at positions that are spread evenly.
Tensor patches_of(const Tensor& x, const Conv& op, const Ints& kernel) {
  const size_t axes = kernel.size();
  const Ints image(x.shape().begin() + 2, x.shape().end());
  Ints positions(axes);
  for (size_t i = 0; i < axes; ++i)
    positions[i] =
        (image[i] + op.pad_before[i] + op.pad_after[i] - op.dilations[i] * (kernel[i] - 1) - 1) / op.strides[i] + 1;
  const int64_t all = x.shape()[0] * element_count(positions);
  const int64_t count = std::min(all, kMostPatches * x.shape()[0]);
  const int64_t channels = x.shape()[1];
  const int64_t taps = element_count(kernel);
  const int64_t plane = element_count(image);
  Tensor rows(DType::f32, {count, channels * taps});
  for (int64_t row = 0; row < count; ++row) {
    const int64_t position = row * all / count;
    const float* item = x.data<float>() + position / element_count(positions) * channels * plane;
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t offset = 0;
      bool is_inside = true;
      for (int64_t i = std::ssize(kernel), place = position, rest = tap, stride = 1; i-- > 0; stride *= image[i]) {
        const int64_t at = place % positions[i] * op.strides[i] + rest % kernel[i] * op.dilations[i] - op.pad_before[i];
        is_inside = is_inside && at >= 0 && at < image[i];
        offset += at * stride;
        place /= positions[i];
        rest /= kernel[i];
      }
      float* out = rows.mutable_data<float>() + row * channels * taps + tap;
      for (int64_t channel = 0; channel < channels; ++channel)
        out[channel * taps] = is_inside ? item[channel * plane + offset] : 0;
    }
  }
  return rows;
}

void add_rows(const Tensor& rows, std::vector<double>& sum) {
  for (const float* row = rows.data<float>(); row != rows.data<float>() + rows.size(); row += sum.size())
    std::transform(sum.begin(), sum.end(), row, sum.begin(), std::plus());
}

Tensor rounded(const Tensor& rows, const FakeQuantize& op) {
  const auto scale = static_cast<float>(op.scale);
  const auto lowest = static_cast<float>(op.lowest());
  const auto highest = static_cast<float>(op.highest());
  Tensor result(DType::f32, rows.shape());
  std::transform(rows.data<float>(), rows.data<float>() + rows.size(), result.mutable_data<float>(),
                 [&](float x) { return std::rint(std::clamp(x, lowest, highest) / scale) * scale; });
  return result;
}

void add_operand(const Node& layer, const Tensor& x, Group& group) {
  if (x.size() == 0) return;
  const auto* convolution = layer.op.as<Conv>();
  Tensor rows = convolution != nullptr ? patches_of(x, *convolution, layer.inputs[1].shape().from(2).values())
                                       : x.reshaped({x.size() / group.columns, group.columns});
  InputMoments& moments = group.moments;
  moments.gram.resize(group.columns * group.columns);
  moments.sum.resize(group.columns);
  moments.unrounded_sum.resize(group.columns);
  add_rows(rows, moments.unrounded_sum);
  if (group.rounding) rows = rounded(rows, *group.rounding);
  add_rows(rows, moments.sum);
  add_gram(rows, moments.gram);
  moments.count += rows.shape()[0];
  check(std::isfinite(std::reduce(moments.unrounded_sum.begin(), moments.unrounded_sum.end())),
        "on one of the samples, the operand of {} is not finite", layer.describe());
}

}  // namespace

void for_each_moments(const std::vector<Function>& functions, const std::vector<Weight>& weights,
                      const std::vector<Change>& changes, const Progress& progress,
                      FunctionRef<void(size_t weight, const InputMoments*)> use) {
  std::vector<Group> groups;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].skipped_because.empty()) continue;
    std::vector<Reader> readers = weights[i].readers;
    std::erase_if(readers, [&](const Reader& reader) { return !can_watch(reader, weights[i], functions); });
    const auto known = std::ranges::find_if(
        groups, [&](const Group& group) { return std::ranges::equal(group.readers, readers, read_alike); });
    (known != groups.end()
         ? *known
         : groups.emplace_back(Group{readers, {}, readers.empty() ? 0 : weights[i].columns, changes[i].input}))
        .weights.push_back(i);
  }
  for (std::span rest(groups); !rest.empty();) {
    size_t count = 0;
    std::vector<Probe> probes;
    std::vector<std::pair<const Node*, Group*>> places;
    for (int64_t floats = 0; count < rest.size() && floats < kMostFloatsAtOnce; ++count) {
      floats += rest[count].columns * rest[count].columns;
      for (const Reader& reader : rest[count].readers) {
        probes.push_back({reader.function, reader.node->inputs[0]});
        places.emplace_back(reader.node, &rest[count]);
      }
    }
    watch(functions, probes, "Calibrating", progress,
          [&](size_t probe, const Tensor& x) { add_operand(*places[probe].first, x, *places[probe].second); });
    for (Group& group : rest.first(count)) {
      for (const size_t weight : group.weights) use(weight, group.moments.count > 0 ? &group.moments : nullptr);
      group.moments = {};
    }
    rest = rest.subspan(count);
  }
}

}  // namespace transom::compression
