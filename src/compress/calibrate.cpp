// The steps: move the outliers of the activations into the weights, choose the ranges of the activations, round each
// weight in every form that it may take, and pick one form for each.

#include "compress/calibrate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "compress/activations.h"
#include "compress/damage.h"
#include "compress/ladder.h"
#include "compress/rounding.h"
#include "ir/ops/ops.h"
#include "support/error.h"
#include "tensor/deferred.h"
#include "transforms/fuse.h"
#include "weights/encoded_tensor.h"

namespace transom::compression {
namespace {

/// The widths that Apple's formats can store. Five and seven bits are reached on average.
constexpr int kWidths[] = {2, 3, 4, 6, 8};
constexpr int64_t kUsualBlock = 32;

/// One way to store a weight.
struct Candidate {
  Change change;
  Choice choice;
  double loss = 0;
};

std::vector<int> widths_for(const Goal& goal) {
  if (!goal.weight_bits && goal.max_error) return {std::begin(kWidths), std::end(kWidths)};
  const int bits = goal.weight_bits.value_or(8);
  return std::ranges::count(kWidths, bits) > 0 ? std::vector{bits} : std::vector{bits - 1, bits + 1};
}

/// The shortest block from the usual size on that holds whole channels, and divides a row.
int64_t block_of(const Weight& weight) {
  for (int64_t block = weight.taps; block <= std::min(weight.columns, 4 * kUsualBlock); block += weight.taps) {
    if (block >= kUsualBlock && weight.columns % block == 0) return block;
  }
  return weight.columns;
}

Form form_of(const Weight& weight, int bits, const Goal& goal) {
  // So short a row is a first layer's or a depthwise filter, which takes little room and bears little error.
  if (weight.columns < kUsualBlock) return {8, weight.columns};
  const bool is_palette = goal.palettes && (bits < 8 || goal.weight_bits == 8);
  return {bits, is_palette || bits == 8 ? weight.columns : block_of(weight), is_palette};
}

/// Few inputs show only some directions. And an entry of a table is also used as it is, in all of them.
double damping_for(const Weight& weight, const InputMoments* moments) {
  const double scarcity =
      moments != nullptr ? static_cast<double>(weight.columns) / static_cast<double>(moments->count) : 0;
  const bool is_table = std::ranges::any_of(weight.readers, &Reader::looks_up);
  return 0.01 + std::min(0.5 * scarcity, 4.0) + (is_table ? 0.1 : 0);
}

Tensor in_own_shape(const Encoding& matrix, const Weight& weight) {
  if (weight.permutation.empty()) return encoded_tensor(reshaped(matrix, weight.value.shape()).value());
  Ints shape;
  for (const int64_t axis : weight.permutation) shape.push_back(weight.value.shape()[axis]);
  // The permutation swaps two axes, and so is its own inverse.
  return encoded_tensor(transposed(reshaped(matrix, shape).value(), weight.permutation));
}

/// By how much each output channel falls short on average.
std::vector<float> mean_errors(const Tensor& matrix, const Encoding& rounded, const InputMoments& moments) {
  const Tensor stored = lease(deferred_cast(encoded_tensor(rounded), DType::f32));
  const int64_t columns = matrix.shape()[1];
  std::vector<float> errors(matrix.shape()[0]);
  for (int64_t row = 0; row < std::ssize(errors); ++row) {
    const auto total = [&](const Tensor& weight, const std::vector<double>& sums) {
      return std::transform_reduce(sums.begin(), sums.end(), weight.data<float>() + row * columns, 0.0);
    };
    errors[row] = static_cast<float>((total(matrix, moments.unrounded_sum) - total(stored, moments.sum)) /
                                     static_cast<double>(moments.count));
  }
  return errors;
}

std::vector<Candidate> candidates_for(const Weight& weight, const InputMoments* moments, const Change& activations,
                                      const Goal& goal) {
  // The mean of a few inputs is mostly chance.
  constexpr int64_t kFewestForBias = 256;
  const Tensor matrix = weight.matrix();
  const bool corrects_bias =
      moments != nullptr && moments->count >= kFewestForBias && weight.readers[0].node->inputs.size() == 3;
  std::vector<Candidate> candidates;
  std::map<int64_t, Feedback> feedbacks;
  for (const int bits : widths_for(goal)) {
    const Form form = form_of(weight, bits, goal);
    if (!candidates.empty() && candidates.back().choice.bits == form.bits) continue;
    const Feedback& feedback =
        feedbacks.try_emplace(form.block, moments, weight.columns, form.block, damping_for(weight, moments))
            .first->second;
    const auto [encoding, loss] = round_weight(matrix, weight.value.dtype(), form, feedback);
    Change& change =
        candidates.emplace_back(Candidate{activations, {form.bits, stored_bytes(encoding), std::sqrt(loss)}, loss})
            .change;
    change.weight = in_own_shape(encoding, weight);
    if (corrects_bias) change.bias_shifts = mean_errors(matrix, encoding, *moments);
  }
  return candidates;
}

class Calibration {
 public:
  Calibration(const std::vector<Function>& original, const Goal& goal, const Progress& progress)
      : original_(original), goal_(goal), progress_(progress) {
    for (const Function& function : original)
      functions_.push_back(
          {function.name, {fuse(function.program.graph), function.program.signature}, function.fitting});
    weights_ = find_weights(functions_, goal);
  }

  Calibrated run() {
    activations_.resize(weights_.size());
    if (goal_.activation_bits) plan_activations();
    candidates_.resize(weights_.size());
    size_t done = 0;
    for_each_moments(functions_, weights_, activations_, progress_, [&](size_t i, const InputMoments* moments) {
      show(fmt::format("Rounding weight {} of {}", ++done, weights_.size()));
      candidates_[i] = candidates_for(weights_[i], moments, activations_[i], goal_);
    });
    const bool has_choices =
        std::ranges::any_of(candidates_, [](const auto& own) { return !own.empty(); }) && widths_for(goal_).size() > 1;
    return result_of(has_choices ? choose() : std::vector<size_t>(weights_.size()));
  }

 private:
  /// For each weight, one of its candidates. The one after the last is the weight as it is.
  using Mixture = std::vector<size_t>;
  /// By function. Empty for one without samples.
  using Meters = std::vector<std::optional<DamageMeter>>;

  void show(const std::string& step) const {
    if (progress_) progress_(step);
  }

  void plan_activations() {
    const std::vector<Change> smoothing = smooth_activations(functions_, weights_, progress_);
    std::vector<Graph> graphs;
    for (size_t i = 0; i < functions_.size(); ++i) graphs.push_back(with_changes(functions_, i, weights_, smoothing));
    for (size_t i = 0; i < functions_.size(); ++i) functions_[i].program.graph = std::move(graphs[i]);
    weights_ = find_weights(functions_, goal_);
    activations_ = quantize_activations(functions_, weights_, goal_.symmetric_activations, progress_);
  }

  std::vector<Change> changes_of(const Mixture& mixture) const {
    std::vector<Change> changes;
    for (size_t i = 0; i < weights_.size(); ++i) {
      const bool stays_float = !goal_.leaves_weights && !is_encoded(weights_[i].value);
      changes.push_back(mixture[i] < candidates_[i].size() ? candidates_[i][mixture[i]].change
                        : stays_float                      ? Change()
                                                           : activations_[i]);
    }
    return changes;
  }

  Meters meters_for(std::vector<Tensors> Function::*samples, size_t most) const {
    Meters meters(original_.size());
    for (size_t i = 0; i < original_.size(); ++i) {
      std::vector<Tensors> some = original_[i].*samples;
      some.resize(std::min(some.size(), most));
      if (!some.empty()) meters[i].emplace(original_[i].program, std::move(some), goal_.max_error);
    }
    return meters;
  }

  /// The output that takes the largest share of its limit.
  Deviation::Output worst_output(const Meters& meters, const std::vector<Change>& changes) const {
    Deviation::Output worst{.error = 0};
    for (size_t i = 0; i < meters.size(); ++i) {
      const std::optional<DamageMeter>& meter = meters[i];
      if (!meter) continue;
      for (const Deviation::Output& output : meter->measure(with_changes(functions_, i, weights_, changes)))
        worst =
            std::max(worst, output, [](const auto& a, const auto& b) { return share_of_limit(a) < share_of_limit(b); });
    }
    return worst;
  }

  /// The model is run once for each weight, with only that one rounded. Its other forms cost as their losses do.
  Ladder measure_sensitivities() {
    constexpr double kMostWeightsRead = 2e10;
    double elements = 0;
    for (const Weight& weight : weights_) elements += static_cast<double>(weight.value.size());
    const auto samples =
        static_cast<size_t>(std::clamp(kMostWeightsRead / elements / static_cast<double>(weights_.size()), 1.0, 8.0));
    const Meters meters = meters_for(&Function::fitting, samples);
    std::vector<std::vector<Ladder::Option>> options(weights_.size());
    for (size_t i = 0; i < weights_.size(); ++i) {
      std::vector<Candidate>& own = candidates_[i];
      if (own.empty()) continue;
      show(fmt::format("Measuring the sensitivity of weight {} of {}", i + 1, weights_.size()));
      const Candidate tried = own[(own.size() - 1) / 2];
      std::vector<Change> alone(weights_.size());
      alone[i] = {.weight = tried.change.weight,
                  .bias_shifts = goal_.activation_bits ? std::vector<float>() : tried.change.bias_shifts};
      const Deviation::Output damage = worst_output(meters, alone);
      for (Candidate& candidate : own) {
        const double ratio = tried.loss > 0 ? candidate.loss / tried.loss : 1;
        candidate.choice.error = damage.judged_error() * (damage.is_distribution ? ratio : std::sqrt(ratio));
        // An output of integers may not have moved at all, and the loss then has to tell the forms apart.
        options[i].push_back({static_cast<double>(candidate.choice.bytes),
                              std::min(share_of_limit(damage), 1e12) * ratio + 1e-6 * candidate.loss});
      }
      if (!goal_.weight_bits) options[i].push_back({static_cast<double>(weights_[i].value.byte_size()), 0});
    }
    return Ladder(options);
  }

  double mean_bits(const Mixture& mixture) const {
    double bits = 0;
    double elements = 0;
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (candidates_[i].empty()) continue;
      bits += static_cast<double>(candidates_[i][mixture[i]].choice.bits * weights_[i].value.size());
      elements += static_cast<double>(weights_[i].value.size());
    }
    return bits / elements;
  }

  /// The lowest rung from `first` on at which it holds, if it holds for all above that. Otherwise the top.
  static size_t lowest_rung(const Ladder& ladder, size_t first, FunctionRef<bool(const Mixture&)> holds) {
    size_t last = ladder.top();
    while (first < last) {
      const size_t middle = (first + last) / 2;
      std::tie(first, last) = holds(ladder.at(middle)) ? std::pair(first, middle) : std::pair(middle + 1, last);
    }
    return last;
  }

  Mixture choose() {
    const Ladder ladder = measure_sensitivities();
    if (const std::optional<int> bits = goal_.weight_bits) {
      const size_t above = lowest_rung(ladder, 0, [&](const Mixture& mixture) { return mean_bits(mixture) > *bits; });
      return ladder.at(std::max<size_t>(above, 1) - 1);
    }
    // The held-out samples only ever make the model larger, so their error stays a fair measure. The margin is for the
    // written file, whose sums may differ in their last digits.
    size_t rung = 0;
    for (const auto samples : {&Function::fitting, &Function::held_out}) {
      const Meters meters = meters_for(samples, samples == &Function::fitting ? 8 : SIZE_MAX);
      const auto is_within = [&](const Mixture& mixture) {
        show("Searching for the smallest model within the limit");
        return share_of_limit(worst_output(meters, changes_of(mixture))) <= 0.9;
      };
      if (!is_within(ladder.at(rung))) rung = lowest_rung(ladder, std::min(rung + 1, ladder.top()), is_within);
    }
    return ladder.at(rung);
  }

  Calibrated result_of(const Mixture& mixture) const {
    Calibrated result;
    const std::vector<Change> changes = changes_of(mixture);
    for (size_t i = 0; i < functions_.size(); ++i)
      result.graphs.push_back(with_changes(functions_, i, weights_, changes));
    const auto count_quantizers = [](const Graph& graph) {
      return static_cast<int>(
          std::ranges::count_if(all_nodes(graph), [](const Node* node) { return is_quantizer(node->op); }));
    };
    for (size_t i = 0; i < functions_.size(); ++i)
      result.quantized_activations +=
          count_quantizers(result.graphs[i]) - count_quantizers(functions_[i].program.graph);
    for (size_t i = 0; i < weights_.size() && !goal_.leaves_weights; ++i) {
      const Weight& weight = weights_[i];
      WeightRecord& record =
          result.weights.emplace_back(WeightRecord{weight.name, weight.value.shape(), {}, {}, weight.skipped_because});
      for (const Reader& reader : weight.readers)
        record.ops.push_back(reader.node->location ? reader.node->location->node : "");
      for (const Candidate& candidate : candidates_[i]) record.choices.push_back(candidate.choice);
      if (mixture[i] < candidates_[i].size()) {
        record.bits = candidates_[i][mixture[i]].choice.bits;
        record.form = fmt::format("{}-bit {}", record.bits,
                                  form_of(weight, record.bits, goal_).is_palette ? "indices" : "integers");
      } else if (record.skipped_because.empty()) {
        record.skipped_because = "the limit leaves no room for its error";
      }
    }
    return result;
  }

  const std::vector<Function>& original_;
  const Goal& goal_;
  const Progress& progress_;
  std::vector<Function> functions_;
  std::vector<Weight> weights_;
  // By weight.
  std::vector<Change> activations_;
  std::vector<std::vector<Candidate>> candidates_;
};

}  // namespace

void validate(const Goal& goal) {
  check(goal.weight_bits || goal.activation_bits || goal.max_error,
        "say how far to compress: give the weights' bits, the activations' bits, or the largest error");
  check(goal.weight_bits.value_or(8) >= 2 && goal.weight_bits.value_or(8) <= 8, "weights have from 2 to 8 bits, not {}",
        goal.weight_bits.value_or(8));
  check(goal.activation_bits.value_or(8) == 8, "activations have 8 bits, not {}", goal.activation_bits.value_or(8));
  check(goal.max_error.value_or(1) > 0, "the largest error must be above 0, not {}", goal.max_error.value_or(1));
}

Calibrated calibrate(const std::vector<Function>& functions, const Goal& goal, const Progress& progress) {
  return Calibration(functions, goal, progress).run();
}

}  // namespace transom::compression
