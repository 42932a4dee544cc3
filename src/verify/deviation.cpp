#include "verify/deviation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "runtime/executor.h"
#include "runtime/feed.h"
#include "verify/measure.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom {
namespace {

double error_of(const Tensor& original, const Tensor& changed) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (original.shape() != changed.shape()) return kInfinity;
  const std::vector<double> expected = numbers_of(original);
  const std::vector<double> actual = numbers_of(changed);
  double signal = 0;
  double noise = 0;
  double differing = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected[i])) signal += expected[i] * expected[i];
    if (expected[i] == actual[i] || (std::isnan(expected[i]) && std::isnan(actual[i]))) continue;
    noise += (expected[i] - actual[i]) * (expected[i] - actual[i]);
    ++differing;
  }
  if (differing == 0) return 0;
  if (!is_inexact(original.dtype())) return differing / static_cast<double>(expected.size());
  return std::isfinite(noise) && signal > 0 ? std::sqrt(noise / signal) : kInfinity;
}

bool has_nan(const Tensors& outputs) {
  return std::ranges::any_of(outputs, [](const Tensor& output) {
    return std::ranges::any_of(numbers_of(output), [](double x) { return std::isnan(x); });
  });
}

}  // namespace

Deviation measure_deviation(const Program& original, const Program& changed, const NamedTensors& samples) {
  const std::vector<std::string>& names = original.signature.inputs;
  const std::vector<std::optional<Tensor>> given = arrange(original, samples);
  Bindings given_sizes;
  for (size_t i = 0; i < given.size(); ++i) {
    if (const std::optional<Tensor>& sample = given[i])
      match_input(names[i], original.graph.inputs()[i].type(), *sample, given_sizes);
  }
  const std::optional<Bindings> sizes = choose_sizes(original, SizeChoice::usual, {}, given_sizes);
  if (!sizes) fail("no input sizes were found that the model takes");

  const Sampler sampler(original, given);
  const Executor executor(original.graph, names);
  Tensors inputs = sampler.make(*sizes, Sampler::Style::varied);
  Tensors expected = executor.run(inputs);
  if (sampler.seeds_any() && has_nan(expected)) {
    inputs = sampler.make(*sizes, Sampler::Style::positive);
    expected = executor.run(inputs);
  }
  const Tensors actual = Executor(changed.graph, names).run(inputs);
  Deviation deviation{sizes->describe(input_symbols(original.graph)), sampler.origin()};
  for (size_t i = 0; i < expected.size(); ++i)
    deviation.outputs.push_back({original.signature.outputs[i], error_of(expected[i], actual.at(i))});
  return deviation;
}

}  // namespace transom
