// An activation has one scale for all its channels, so one loud channel leaves the others a few levels. Dividing each
// channel by a power of its peak, and multiplying the weight's columns by the same, evens that out at the weight's
// expense. The power is the one with the least expected noise from rounding both to 8 bits.

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "compress/activations.h"
#include "ir/ops/ops.h"
#include "tensor/cast.h"

namespace transom::compression {
namespace {

using Floats = std::vector<float>;

/// The layers that read one value.
struct Group {
  Reader first;
  std::vector<size_t> weights;
  /// For a convolution: the one before it, whose rows take the division.
  std::optional<size_t> producer;
  // By channel.
  Floats peaks;
  std::vector<double> squares;
  double count = 0;
};

bool can_scale(const Weight& weight) {
  const auto is_dense = [](const Reader& reader) {
    const Op& op = reader.node->op;
    return op.as<Linear>() || (op.as<Conv>() && op.as<Conv>()->groups == 1);
  };
  const auto is_in_first_function = [&](const Reader& reader) { return reader.function == weight.readers[0].function; };
  return weight.skipped_because.empty() && std::ranges::all_of(weight.readers, is_dense) &&
         std::ranges::count_if(weight.readers, is_in_first_function) == 1;
}

/// The weight of the convolution that only `layer` reads, perhaps through a ReLU, which lets positive factors pass.
std::optional<size_t> producer_of(const Node& layer, const std::vector<Weight>& weights, const std::vector<int>& uses) {
  Value x = layer.inputs[0];
  if (x.node().op == Unary{UnaryFn::relu} && uses[x.id()] == 1) x = x.node().inputs[0];
  const auto found = std::ranges::find_if(
      weights, [&](const Weight& weight) { return weight.readers.size() == 1 && weight.readers[0].node == &x.node(); });
  if (uses[x.id()] != 1 || x.produced_by<Conv>() == nullptr || found == weights.end() ||
      !found->skipped_because.empty())
    return std::nullopt;
  return found - weights.begin();
}

std::vector<Group> find_groups(const std::vector<Function>& functions, const std::vector<Weight>& weights) {
  std::vector<std::vector<int>> uses;
  for (const Function& function : functions) uses.push_back(count_uses(function.program.graph));
  std::vector<Group> groups;
  std::map<std::pair<size_t, size_t>, size_t> by_operand;
  for (size_t i = 0; i < weights.size(); ++i) {
    const Reader& reader = weights[i].readers[0];
    const Value x = reader.node->inputs[0];
    if (!can_scale(weights[i]) || !reader.is_at_top_level || is_quantizer(x.node().op)) continue;
    Group group{reader};
    if (is_spatial(*reader.node)) {
      group.producer = producer_of(*reader.node, weights, uses[reader.function]);
      if (!group.producer || weights[i].readers.size() > 1) continue;
    }
    const auto [entry, is_new] = by_operand.try_emplace({reader.function, x.id()}, groups.size());
    (is_new ? groups.emplace_back(group) : groups[entry->second]).weights.push_back(i);
  }
  return groups;
}

void add_operand(const Tensor& x, Group& group) {
  const AxisSplit split(x.shape(), channel_axis_of(*group.first.node));
  group.peaks.resize(split.length);
  group.squares.resize(split.length);
  const float* next = x.data<float>();
  for (int64_t run = 0; run < split.outer * split.length; ++run, next += split.inner) {
    for (const float number : std::span(next, split.inner)) {
      group.peaks[run % split.length] = std::max(group.peaks[run % split.length], std::abs(number));
      group.squares[run % split.length] += number * number;
    }
  }
  group.count += static_cast<double>(split.outer * split.inner);
}

/// Up to a common factor, a rounding adds the square of its largest number.
double noise_with(const Floats& divisors, const Group& group, const Tensors& matrices) {
  double peak = 0;
  double input_squares = 0;
  for (size_t channel = 0; channel < divisors.size(); ++channel) {
    peak = std::max<double>(peak, group.peaks[channel] / divisors[channel]);
    input_squares += group.squares[channel] / group.count / (divisors[channel] * divisors[channel]);
  }
  double noise = 0;
  for (const Tensor& matrix : matrices) {
    const int64_t columns = matrix.shape()[1];
    const int64_t taps = columns / std::ssize(divisors);
    for (const float* row = matrix.data<float>(); row != matrix.data<float>() + matrix.size(); row += columns) {
      float row_peak = 0;
      float row_squares = 0;
      for (int64_t k = 0; k < columns; ++k) {
        const float scaled = row[k] * divisors[k / taps];
        row_peak = std::max(row_peak, std::abs(scaled));
        row_squares += scaled * scaled;
      }
      noise += peak * peak * row_squares + row_peak * row_peak * input_squares * static_cast<double>(taps);
    }
  }
  return noise;
}

/// Empty if none help.
Floats best_divisors(const Group& group, const std::vector<Weight>& weights) {
  // A channel that was faint in the samples may not be so in other inputs.
  constexpr float kFaintest = 1.0F / 32;
  const float usual = std::reduce(group.peaks.begin(), group.peaks.end()) / static_cast<float>(group.peaks.size());
  if (!(usual > 0) || std::isinf(usual)) return {};
  Tensors matrices;
  for (const size_t weight : group.weights) matrices.push_back(weights[weight].matrix());
  Floats best;
  double least = 0.9 * noise_with(Floats(group.peaks.size(), 1), group, matrices);
  for (const float power : {0.25F, 0.5F, 0.75F}) {
    Floats divisors;
    for (const float peak : group.peaks) divisors.push_back(std::pow(std::max(peak / usual, kFaintest) + 0.25F, power));
    const double noise = noise_with(divisors, group, matrices);
    if (noise < least) std::tie(least, best) = std::pair(noise, divisors);
  }
  return best;
}

Tensor scaled(const Weight& weight, const Floats& row_gains, const Floats& channel_gains) {
  const Tensor matrix = weight.matrix();
  Tensor result(DType::f32, weight.value.shape());
  for (int64_t i = 0; i < matrix.size(); ++i) {
    result.mutable_data<float>()[i] = matrix.data<float>()[i] *
                                      (row_gains.empty() ? 1 : row_gains[i / weight.columns]) *
                                      (channel_gains.empty() ? 1 : channel_gains[i % weight.columns / weight.taps]);
  }
  return cast(result, weight.value.dtype());
}

}  // namespace

std::vector<Change> smooth_activations(const std::vector<Function>& functions, const std::vector<Weight>& weights,
                                       const Progress& progress) {
  std::vector<Group> groups = find_groups(functions, weights);
  std::vector<Probe> probes;
  for (const Group& group : groups) probes.push_back({group.first.function, group.first.node->inputs[0]});
  watch(functions, probes, "Finding outliers", progress,
        [&](size_t probe, const Tensor& x) { add_operand(x, groups[probe]); });

  std::vector<Change> changes(weights.size());
  std::vector<Floats> channel_gains(weights.size());
  for (const Group& group : groups) {
    const Floats divisors = group.count > 0 ? best_divisors(group, weights) : Floats();
    Floats inverses;
    for (const float divisor : divisors) inverses.push_back(1 / divisor);
    for (const size_t weight : group.weights) {
      channel_gains[weight] = divisors;
      (group.producer ? changes[*group.producer].bias_gains : changes[weight].input_gains) = inverses;
    }
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!channel_gains[i].empty() || !changes[i].bias_gains.empty())
      changes[i].weight = scaled(weights[i], changes[i].bias_gains, channel_gains[i]);
  }
  return changes;
}

}  // namespace transom::compression
