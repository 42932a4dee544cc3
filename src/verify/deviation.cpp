#include "verify/deviation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/executor.h"
#include "runtime/feed.h"
#include "support/error.h"
#include "verify/measure.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom {
namespace {

double error_of(const Tensor& original, const Tensor& changed, Value output) {
  if (original.shape() != changed.shape()) return std::numeric_limits<double>::infinity();
  return measure(original, changed, {.is_half = true, .is_joined = is_joined_from_parts(output)}).overall;
}

bool has_nan(const Tensors& outputs) {
  return std::ranges::any_of(outputs, [](const Tensor& output) {
    const Tensor numbers = numbers_of(output);
    return std::ranges::any_of(span_of(numbers), [](float x) { return std::isnan(x); });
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
  Tensors inputs = sampler.make(*sizes, {.keeps_given = true});
  Tensors expected = executor.run(inputs);
  if (sampler.invents_any() && has_nan(expected)) {
    inputs = sampler.make(*sizes, {.domain = Draw::Domain::unit, .keeps_given = true});
    expected = executor.run(inputs);
  }
  const Tensors actual = Executor(changed.graph, names).run(inputs);
  Deviation deviation{sizes->describe(input_symbols(original.graph)), sampler.origin({.keeps_given = true})};
  for (size_t i = 0; i < expected.size(); ++i)
    deviation.outputs.push_back(
        {original.signature.outputs[i], error_of(expected[i], actual.at(i), original.graph.outputs()[i])});
  return deviation;
}

}  // namespace transom
