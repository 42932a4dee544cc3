// A wider range has coarser steps, and a narrower one cuts off more. Each activation gets the one with the least
// squared error, from a histogram of its values on the samples.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "compress/activations.h"
#include "ir/ops/ops.h"
#include "tensor/half.h"

namespace transom::compression {
namespace {

/// Its bins are the floats of 7 digits after the point, so it needs no range beforehand.
class Histogram {
 public:
  void add(const Tensor& x) {
    counts_.resize(kBins);
    for (const float number : std::span(x.data<float>(), x.size()))
      ++counts_[std::bit_cast<uint32_t>(number) >> kShift];
  }

  /// Nothing if all was zero, or something was not finite.
  std::optional<FakeQuantize> best_quantizer(bool is_symmetric) const {
    std::vector<std::pair<double, double>> bins;
    double lowest = 0;
    double highest = 0;
    for (uint32_t bin = 0; bin < counts_.size(); ++bin) {
      if (counts_[bin] == 0 || bin % (kBins / 2) == 0) continue;
      const double outer = std::bit_cast<float>((bin << kShift) | ((1U << kShift) - 1));
      if (!std::isfinite(outer)) return std::nullopt;
      bins.emplace_back(outer, counts_[bin]);
      lowest = std::min(lowest, outer);
      highest = std::max(highest, outer);
    }
    std::optional<FakeQuantize> best;
    double least = std::numeric_limits<double>::infinity();
    constexpr int kSteps = 24;
    for (int below = 0; !bins.empty() && below < (lowest < 0 ? kSteps : 1); ++below) {
      for (int above = 0; above < (highest > 0 ? kSteps : 1); ++above) {
        const auto shrunk = [](double end, int steps) { return kMargin * end * std::exp2(-steps / 8.0); };
        const FakeQuantize op = covering(shrunk(lowest, below), shrunk(highest, above), is_symmetric);
        const double error = squared_error(bins, op);
        if (error < least) std::tie(least, best) = std::pair(error, op);
      }
    }
    return best;
  }

 private:
  static constexpr int kShift = 16;
  static constexpr uint32_t kBins = 1U << (32 - kShift);
  /// Other inputs than the samples are taken to give values this much larger.
  static constexpr double kMargin = 1.1;
  /// What is cut off is a model's strongest signal, and its error is all to one side, so it counts for more.
  static constexpr double kCostOfClipping = 8;

  static FakeQuantize covering(double lowest, double highest, bool is_symmetric) {
    const double exact = is_symmetric ? std::max(-lowest, highest) / 127 : (highest - lowest) / 255;
    const double scale = static_cast<float>(Half(static_cast<float>(std::clamp(exact, Half::kSmallest, Half::kMax))));
    if (is_symmetric) return {scale, 0, true};
    return {scale, std::min<int64_t>(std::llround(-lowest / scale), 255), false};
  }

  static double squared_error(const std::vector<std::pair<double, double>>& bins, const FakeQuantize& op) {
    const double lowest = op.lowest();
    const double highest = op.highest();
    double sum = 0;
    for (const auto& [number, count] : bins) {
      const double excess = kMargin * number - std::clamp(kMargin * number, lowest, highest);
      sum += count * (kCostOfClipping * excess * excess + std::min(op.scale * op.scale / 12, number * number));
    }
    return sum;
  }

  std::vector<uint64_t> counts_;
};

/// The values from which a convolution follows. The others are the model's results, which are not worth rounding.
std::vector<bool> find_inner_values(const Graph& graph) {
  std::vector<bool> is_inner(graph.value_count());
  for (auto next = graph.body().nodes.rbegin(); next != graph.body().nodes.rend(); ++next) {
    if (!is_spatial(**next) && !is_inner[(*next)->first_value_id]) continue;
    for (const Value input : (*next)->inputs) is_inner[input.id()] = true;
  }
  return is_inner;
}

}  // namespace

std::vector<Change> quantize_activations(const std::vector<Function>& functions, const std::vector<Weight>& weights,
                                         bool is_symmetric, const Progress& progress) {
  std::vector<Change> changes(weights.size());
  std::vector<Probe> probes;
  std::vector<std::optional<FakeQuantize>*> places;
  for (size_t function = 0; function < functions.size(); ++function) {
    const Graph& graph = functions[function].program.graph;
    const ActivatedResults activated(graph);
    const std::vector<bool> is_inner = find_inner_values(graph);
    for (size_t i = 0; i < weights.size(); ++i) {
      for (const auto& [own_function, layer, is_at_top_level] : weights[i].readers) {
        const bool is_layer = layer->op != Gather{0} && layer->op.as<Recurrent>() == nullptr;
        if (own_function != function || !is_at_top_level || !is_layer || is_quantizer(layer->inputs[0].node().op))
          continue;
        probes.push_back({function, layer->inputs[0]});
        places.push_back(&changes[i].input);
        if (!is_spatial(*layer) || !is_inner[activated(*layer).id()]) continue;
        probes.push_back({function, activated(*layer)});
        places.push_back(&changes[i].output);
      }
    }
  }
  std::map<std::optional<FakeQuantize>*, Histogram> histograms;
  watch(functions, probes, "Measuring ranges", progress,
        [&](size_t probe, const Tensor& x) { histograms[places[probe]].add(x); });
  for (const auto& [place, histogram] : histograms) *place = histogram.best_quantizer(is_symmetric);
  return changes;
}

}  // namespace transom::compression
