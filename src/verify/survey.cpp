#include "verify/survey.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "simd/extremes.h"
#include "support/text.h"
#include "transforms/half/narrow.h"
#include "transforms/rewrite.h"
#include "verify/measure.h"

namespace transom {
namespace {

/// A model is made safe for inputs this many times as large as any that it was run on.
constexpr double kInputMargin = 4;
constexpr Interval kPixels{0, 255};
/// Starts the labels of a survey. No source name that a reader has let through does.
constexpr char kMark = '\1';

/// The executor makes its own copy of a graph, and only labels tell which values are which.
Graph labelled_with_ids(const Graph& graph) {
  return rebuild(graph, {}, [](Builder& b, const Node& old, const Values& inputs) -> std::optional<Values> {
    if (!old.regions.empty() || old.op.as<Constant>() != nullptr) return std::nullopt;
    const Values results = b.build_node(old.op, inputs);
    for (int i = 0; i < std::ssize(results); ++i) b.offer_label(results[i], kMark + std::to_string(old.result(i).id()));
    return results;
  });
}

/// Nothing if no element is finite.
std::optional<half::Measurement> measurement_of(std::span<const float> numbers) {
  const kernels::simd::FiniteRange range = kernels::simd::finite_range(numbers.data(), numbers.size());
  if (range.lowest > range.highest) return std::nullopt;
  // Some elements are enough for their typical size.
  constexpr size_t kMostRead = 1 << 10;
  double squares = 0;
  double count = 0;
  for (size_t i = 0; i < numbers.size(); i += (numbers.size() / kMostRead) | 1) {
    if (numbers[i] == 0 || !std::isfinite(numbers[i])) continue;
    squares += static_cast<double>(numbers[i]) * numbers[i];
    ++count;
  }
  return half::Measurement{{range.lowest, range.highest}, count > 0 ? std::sqrt(squares / count) : Interval::kInfinity};
}

void merge(const std::optional<half::Measurement>& found, std::optional<half::Measurement>& known) {
  if (!found) return;
  if (!known) known = found;
  known->range = hull(known->range, found->range);
  known->faintest = std::min(known->faintest, found->faintest);
}

}  // namespace

Survey::Survey(const Graph& graph, const Signature& signature)
    : graph_(graph),
      signature_(signature),
      executor_(labelled_with_ids(graph), signature.inputs),
      evidence_(half::assumed_evidence(graph)) {
  for (const auto& [position, layout] : signature.input_images) {
    if (layout != ColorLayout::grayscale_fp16) evidence_.inputs[position] = kPixels;
  }
}

Survey::Run Survey::run(const Tensors& inputs) const {
  Run run{.measured = decltype(Run::measured)(graph_.value_count())};
  const auto record = [&](size_t id, const Tensor& tensor) {
    const Tensor numbers = numbers_of(tensor);
    merge(measurement_of(span_of(numbers)), run.measured[id]);
  };
  run.outputs = executor_.skim(inputs, [&](Value value, const Tensor& tensor) {
    if (value.label().starts_with(kMark)) record(*parse_integer(value.label().substr(1)), tensor);
  });
  for (size_t i = 0; i < inputs.size(); ++i) {
    match_input({}, graph_.inputs()[i].type(), inputs[i], run.sizes);
    record(graph_.inputs()[i].id(), inputs[i]);
  }
  return run;
}

void Survey::add(const Run& run) {
  evidence_.measured.resize(run.measured.size());
  growth_powers_.resize(run.measured.size());
  // Loud inputs are tried at small sizes, and a sum of them grows as that of ordinary ones did.
  const double room = first_ ? std::max(volume_of(evidence_.measured_sizes) / volume_of(run.sizes), 1.0) : 1;
  for (size_t id = 0; id < run.measured.size(); ++id) {
    std::optional<half::Measurement> found = run.measured[id];
    if (found && growth_powers_[id] > 0 && std::isfinite(room)) {
      const double factor = std::pow(room, growth_powers_[id]);
      found->range = hull(found->range, {found->range.lowest * factor, found->range.highest * factor});
    }
    merge(found, evidence_.measured[id]);
  }
  for (size_t i = 0; i < evidence_.inputs.size(); ++i) {
    const std::optional<half::Measurement>& seen = run.measured[graph_.inputs()[i].id()];
    if (!seen) continue;
    const bool is_image = signature_.input_images.contains(i);
    evidence_.inputs[i] =
        hull(evidence_.inputs[i], is_image ? seen->range : Interval::within(kInputMargin * seen->range.magnitude()));
  }
  if (!first_) first_ = Run{.sizes = evidence_.measured_sizes = run.sizes, .measured = run.measured};
  if (volume_of(run.sizes) > volume_of(evidence_.measured_sizes)) note_growth(run);
}

double Survey::volume_of(const Bindings& sizes) const {
  double volume = 1;
  for (const Dim& symbol : input_symbols(graph_)) volume *= static_cast<double>(sizes.find(symbol).value_or(1));
  return volume;
}

/// A sum grows at least with the root of its length. The peak of more and more elements grows far more slowly.
void Survey::note_growth(const Run& run) {
  evidence_.measured_sizes = run.sizes;
  const double ratio = volume_of(run.sizes) / volume_of(first_->sizes);
  for (size_t id = 0; id < run.measured.size(); ++id) {
    if (!run.measured[id] || !first_->measured[id]) continue;
    const double growth = run.measured[id]->range.magnitude() / first_->measured[id]->range.magnitude();
    const double power = std::log(growth) / std::log(ratio);
    evidence_.measured[id]->may_grow = ratio < 4 || power > 0.2;
    growth_powers_[id] = ratio >= 4 && power > 0.2 && std::isfinite(power) ? std::min(power, 1.0) : 0;
  }
}

}  // namespace transom
