#include "verify/survey.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "kernels/simd/extremes.h"
#include "passes/half/narrow.h"
#include "passes/rewrite.h"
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

Tensors Survey::run(const Tensors& inputs) {
  evidence_.measured.resize(graph_.value_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    record(graph_.inputs()[i].id(), inputs[i]);
    const std::optional<half::Measurement>& seen = evidence_.measured[graph_.inputs()[i].id()];
    if (!seen) continue;
    const bool is_image = signature_.input_images.contains(i);
    Interval& range = evidence_.inputs[i];
    range = hull(range, is_image ? seen->range : Interval::within(kInputMargin * seen->range.magnitude()));
  }
  const Tensors outputs = executor_.run(inputs, [&](Value value, const Tensor& tensor) {
    if (value.label().starts_with(kMark)) record(*parse_integer(value.label().substr(1)), tensor);
  });
  record_sizes(inputs);
  return outputs;
}

void Survey::record(size_t id, const Tensor& tensor) {
  const Tensor numbers = numbers_of(tensor);
  const std::optional<half::Measurement> found = measurement_of(span_of(numbers));
  std::optional<half::Measurement>& known = evidence_.measured[id];
  if (found && known) {
    known = {hull(known->range, found->range), std::min(known->faintest, found->faintest)};
  } else if (found) {
    known = found;
  }
}

/// Sizes that never came together would overstate what was run, so those of the largest inputs are kept.
void Survey::record_sizes(const Tensors& inputs) {
  Bindings sizes;
  for (size_t i = 0; i < inputs.size(); ++i) match_input({}, graph_.inputs()[i].type(), inputs[i], sizes);
  const auto volume = [&](const Bindings& bound) {
    double product = 1;
    for (const Dim& symbol : input_symbols(graph_)) product *= static_cast<double>(bound.find(symbol).value_or(0));
    return product;
  };
  if (volume(sizes) > volume(evidence_.measured_sizes)) evidence_.measured_sizes = sizes;
}

}  // namespace transom
