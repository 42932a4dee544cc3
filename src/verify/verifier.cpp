#include "verify/verifier.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/quantize.h"
#include "runtime/feed.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor/cast.h"
#include "transforms/precision.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom {
namespace {

using Excuses = Judge::Excuses;
using Outcome = Check::Outcome;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::string_view kFrozenAdvice =
    " A trace freezes the sizes and branches that Python code looked at; use torch.export or torch.jit.script for such "
    "code.";

/// A size that depends on the data may be zero.
bool may_have_empty_tensor(const Graph& graph, const Tensors& inputs) {
  Bindings sizes;
  for (size_t i = 0; i < inputs.size(); ++i) match_input({}, graph.inputs()[i].type(), inputs[i], sizes);
  bool found = std::ranges::count(inputs, 0, &Tensor::size) > 0;
  for_each_node(graph.body(), [&](const Node& node) {
    for (const Type& type : node.types)
      found = found || std::ranges::any_of(type.shape, [&](const Dim& size) { return sizes.find(size) <= 0; });
  });
  return found;
}

/// PyTorch's results in the source's types.
Tensors as_outputs_of(const Graph& graph, Tensors results) {
  check(results.size() == graph.outputs().size(), "it gives {} outputs, and the captured graph {}", results.size(),
        graph.outputs().size());
  for (size_t i = 0; i < results.size(); ++i) {
    const DType dtype = graph.outputs()[i].dtype();
    if (is_complex(results[i].dtype()) == is_complex(dtype)) results[i] = cast(results[i], dtype);
  }
  return results;
}

/// Of the float outputs, without any excuse.
double largest_difference(const Trial& trial, const Tensors& actual) {
  double largest = 0;
  for (size_t i = 0; i < trial.expected.size(); ++i) {
    if (is_inexact(trial.expected[i].dtype()) && shape_in_file(trial.expected[i]) == shape_in_file(actual[i]))
      largest = std::max(largest, measure(trial.expected[i], actual[i]).overall);
  }
  return largest;
}

std::string magnified_rounding_warning(const Trial& trial, const Verdict& plain, const Standard& standard) {
  if (trial.is_extreme && plain.overall > standard.tolerance) {
    return fmt::format(
        "On {}, the model magnifies the rounding of float16 to an error of {:.2g}. If it will get such inputs, give "
        "one as a sample, and what needs float32 is kept so.",
        trial.check.samples, plain.overall);
  }
  return fmt::format(
      "The model magnifies the rounding of float16 in a few elements: in the {} check, one is off by {:.2g} of its "
      "scale, and the whole by {:.2g}. If each element matters, convert with fp32 precision.",
      trial.check.kind, plain.error * Standard::kWorstOverOverall, plain.overall);
}

}  // namespace

void expect_valid_tolerance(std::optional<double> tolerance) {
  check(!tolerance || (*tolerance > 0 && *tolerance < 1),
        "the tolerance is a relative error above 0 and below 1, not {}", tolerance.value_or(0));
}

void expect_comparable(const Graph& a, const Graph& b) {
  check(a.inputs().size() == b.inputs().size() && a.outputs().size() == b.outputs().size(),
        "the models cannot be compared: one has {} inputs and {} outputs, the other {} and {}", a.inputs().size(),
        a.outputs().size(), b.inputs().size(), b.outputs().size());
}

Tensors conformed(const Tensors& inputs, const Graph& graph) {
  Tensors fed;
  for (const Tensor& input : inputs) {
    const Type& type = graph.inputs()[fed.size()].type();
    const bool holds_pairs = is_complex(type.dtype) && is_float(input.dtype()) && input.rank() == type.rank() + 1 &&
                             input.shape().back() == 2;
    fed.push_back(conform(holds_pairs ? from_real_pairs(cast(input, real_dtype(type.dtype))) : input, type));
  }
  return fed;
}

Verifier::Verifier(const Program& source, VerifierOptions options) : source_(source), options_(std::move(options)) {}

const std::vector<Trial>& Verifier::trials(const Call& translation) {
  if (!plan_) plan_ = plan_trials(source_, reference(translation), options_.trials);
  return plan_->trials;
}

Judge& Verifier::judge() {
  if (!judge_) judge_.emplace(source_, trials());
  return *judge_;
}

const Executor& Verifier::source_executor() {
  if (!source_executor_) source_executor_.emplace(source_.graph, source_.signature.inputs);
  return *source_executor_;
}

Reference Verifier::reference(const Call& translation) {
  if (!options_.original)
    return {[this](const Tensors& inputs) { return source_executor().run(inputs); }, "the source", true, translation};
  return {[this](const Tensors& inputs) { return as_outputs_of(source_.graph, options_.original(inputs)); }, "PyTorch"};
}

Standard Verifier::standard_for(const Program& converted) const {
  const bool is_half = has_half_precision(source_.graph) || has_half_precision(converted.graph);
  return is_half ? Standard::half_precision(options_.tolerance) : Standard::single_precision(options_.tolerance);
}

Tensors Verifier::run_and_judge(const Trial& trial, const Call& call, const Standard& standard, Check& check,
                                Verdict& verdict) {
  const size_t state_count = source_.signature.state_count;
  check.tolerance = standard.tolerance;
  Tensors actual;
  try {
    actual = trial.run(call, state_count);
  } catch (const Error& error) {
    check.detail = fmt::format("the converted model does not run: {}", error.what());
    // To fail is no wrong answer, so a model may refuse values that were made up for it.
    bool may_refuse = trial.is_extreme;
    try {
      if (!may_refuse && check.kind != "given")
        trial.run([&](const Tensors& inputs) { return source_executor().run(inputs); }, state_count);
    } catch (const Error&) {
      may_refuse = true;
    }
    std::tie(check.outcome, check.error) =
        may_refuse ? std::pair(Outcome::not_run, 0.0) : std::pair(Outcome::failed, kInfinity);
    return {};
  }
  verdict = judge().judge(trial, actual, standard, standard.is_half ? Excuses::half_rounding : Excuses::own_rounding);
  check.error = verdict.error;
  check.outcome = verdict.error > standard.tolerance ? Outcome::failed : Outcome::passed;
  if (check.outcome == Outcome::passed && verdict.is_undecided) {
    check.outcome = Outcome::not_run;
    check.detail = "a decision is so nearly tied that the size of an output can differ";
  }
  return actual;
}

/// What differs, if the captured graph does not give PyTorch's results.
std::optional<std::string> Verifier::capture_fault(const Trial& trial) {
  if (!options_.original) return std::nullopt;
  const Standard standard =
      has_half_precision(source_.graph) ? Standard::half_precision() : Standard::single_precision();
  try {
    const Tensors captured =
        trial.run([&](const Tensors& inputs) { return source_executor().run(inputs); }, source_.signature.state_count);
    const Verdict verdict = judge().judge(trial, captured, standard, Excuses::own_rounding);
    if (verdict.error <= standard.tolerance) return std::nullopt;
    return fmt::format("the output \"{}\" differs", printable(source_.signature.outputs[verdict.output]));
  } catch (const Error& error) {
    return error.what();
  }
}

void Verifier::explain(const Trial& trial, const Tensors& actual, const Graph& graph, const Standard& standard,
                       Check& check) {
  if (const std::optional<std::string> fault = capture_fault(trial)) {
    check.fault = Check::Fault::capture;
    check.detail = fmt::format("the captured graph does not compute what PyTorch does: {}.{}", *fault,
                               options_.may_have_frozen_sizes ? kFrozenAdvice : "");
    return;
  }
  check.fault = check.translation_error ? Check::Fault::precision : Check::Fault::translation;
  if (actual.empty()) return;
  const size_t worst =
      judge().judge(trial, actual, standard, standard.is_half ? Excuses::half_rounding : Excuses::own_rounding).output;
  const std::string name = printable(source_.signature.outputs[worst]);
  const std::string last = source_.graph.outputs()[worst].node().describe();
  if (shape_in_file(actual[worst]) != shape_in_file(trial.expected[worst])) {
    check.detail = fmt::format("the output \"{}\" of {} is {}, not {}", name, last, Type::of(actual[worst]),
                               Type::of(trial.expected[worst]));
    return;
  }
  const Tensors& inputs = trial.calls[0];
  const std::vector<LayerError> layers =
      transom::layer_errors(source_executor(), inputs, Executor(graph), conformed(inputs, graph), standard);
  const auto beyond =
      std::ranges::find_if(layers, [&](const LayerError& layer) { return layer.error > standard.tolerance; });
  check.detail =
      fmt::format("the output \"{}\" differs; the first op that diverges is {}", name,
                  beyond == layers.end() ? last : fmt::format("{} (error {:.2g})", beyond->place, beyond->error));
}

Tensors Verifier::check_translation(size_t index, const Graph& lowered, const Call& run) {
  const Trial& trial = trials()[index];
  if (!trial.has_results()) return {};
  const bool is_half = has_half_precision(source_.graph) || has_half_precision(lowered);
  const Standard standard = is_half ? Standard::half_precision(options_.tolerance) : Standard::single_precision();
  const bool has_failed = has_failed_translation();
  Check& check = translations_[index] = trial.check;
  Verdict verdict;
  const Tensors actual = run_and_judge(trial, run, standard, check, verdict);
  // Finding the op takes several runs, and one failure is enough to act on.
  if (check.outcome == Outcome::failed) explain(trial, has_failed ? Tensors() : actual, lowered, standard, check);
  return check.outcome == Outcome::passed ? actual : Tensors();
}

bool Verifier::has_failed_translation() const {
  return std::ranges::any_of(translations_, [](const auto& entry) { return entry.second.outcome == Outcome::failed; });
}

Findings Verifier::check_trials(const Program& converted, FunctionRef<bool(const Trial&)> is_wanted) {
  const Graph& graph = converted.graph;
  expect_comparable(source_.graph, graph);
  const Standard standard = standard_for(converted);
  const Executor executor(graph, converted.signature.inputs);
  Findings found;
  bool looks_for_empty = options_.warn_of_empty_tensors;
  bool has_explained = has_failed_translation();
  bool has_warned_of_rounding = false;
  const bool rounds_activations = has_quantizers(source_.graph);
  double quantization_noise = 0;

  for (size_t index = 0; index < trials().size(); ++index) {
    const Trial& trial = trials()[index];
    if (!is_wanted(trial)) continue;
    Verdict& plain = found.plain_verdicts.emplace_back(index, Verdict()).second;
    const auto translation = translations_.find(index);
    const bool is_settled = translation != translations_.end() && translation->second.outcome != Outcome::passed;
    Check& check = found.checks.emplace_back(is_settled ? translation->second : trial.check);
    if (is_settled) continue;
    check.tolerance = standard.tolerance;
    if (!trial.has_results()) continue;
    if (translation != translations_.end()) check.translation_error = translation->second.error;
    if (options_.trials.progress)
      options_.trials.progress(fmt::format("Verifying, check {} of {}", index + 1, trials().size()));

    const auto note_empty = [&](Value value, const Tensor& tensor) {
      if (tensor.size() > 0 || !std::exchange(looks_for_empty, false)) return;
      found.warnings.push_back(
          fmt::format("In the {} check, {} gives an empty tensor, which can fail on a device (rule 4).", check.kind,
                      value.node().describe()));
    };
    const auto call = [&](const Tensors& inputs) {
      const Tensors fed = conformed(inputs, graph);
      // A run that is watched cannot fuse its ops.
      return looks_for_empty && may_have_empty_tensor(graph, fed) ? executor.run(fed, note_empty) : executor.run(fed);
    };
    const Tensors actual = run_and_judge(trial, call, standard, check, plain);
    if (!actual.empty() && judge().has_excused_rounding(trial))
      plain = judge().judge(trial, actual, {true, kInfinity}, Excuses::near_ties);
    if (rounds_activations && check.outcome == Outcome::passed) {
      if (!trial.is_extreme) quantization_noise = std::max(quantization_noise, largest_difference(trial, actual));
    } else if (check.outcome == Outcome::passed && plain.error > standard.tolerance &&
               !std::exchange(has_warned_of_rounding, true))
      found.warnings.push_back(magnified_rounding_warning(trial, plain, standard));
    if (check.outcome == Outcome::failed)
      explain(trial, std::exchange(has_explained, true) ? Tensors() : actual, graph, standard, check);
  }

  if (quantization_noise > standard.tolerance) {
    found.warnings.push_back(fmt::format(
        "The model rounds its activations to integers, and the least change tips some of them. So its results differ "
        "by up to {:.2g} between any two right programs, and the checks only count what goes beyond that.",
        quantization_noise));
  }
  if (!plan_->emptiness.empty() && (plan_->hides_work || !options_.is_translation)) {
    for (Check& check : found.checks) {
      if (check.outcome == Outcome::passed)
        std::tie(check.outcome, check.detail) = std::pair(Outcome::not_run, plan_->emptiness);
    }
  }
  return found;
}

Findings Verifier::check(const Program& converted) {
  Findings found = check_trials(converted, [](const Trial&) { return true; });
  if (std::optional<Check> frozen = check_guards_are_the_originals()) {
    frozen->tolerance = standard_for(converted).tolerance;
    found.checks.push_back(std::move(*frozen));
  }
  return found;
}

bool Verifier::has_sizes(const Trial& trial, const Bindings& fixed) const {
  return std::ranges::all_of(input_symbols(source_.graph), [&](const Dim& symbol) {
    return !fixed.find(symbol) || fixed.find(symbol) == trial.sizes.find(symbol);
  });
}

std::vector<Check> Verifier::check_simulation(const Program& simulated, const Bindings& fixed) {
  Findings found =
      check_trials(simulated, [&](const Trial& trial) { return !trial.is_extreme && has_sizes(trial, fixed); });
  for (size_t i = 0; i < found.checks.size(); ++i) {
    Check& check = found.checks[i];
    if (check.outcome == Outcome::not_run || !std::isfinite(check.error)) continue;
    check.error = std::min(check.error, found.plain_verdicts[i].second.overall);
    if (check.error <= check.tolerance) std::tie(check.outcome, check.detail) = std::pair(Outcome::passed, "");
  }
  return std::move(found.checks);
}

Findings Verifier::check_at(const Program& converted, const Bindings& fixed) {
  Findings found = check_trials(converted, [&](const Trial& trial) { return has_sizes(trial, fixed); });
  transom::check(!found.checks.empty(),
                 "a function that fixes sizes needs a sample of those sizes to be verified with");
  return found;
}

/// A trace that froze a size often shows it only by a guard, which keeps the other checks away from where it is wrong.
std::optional<Check> Verifier::check_guards_are_the_originals() {
  if (!options_.original || !options_.may_have_frozen_sizes) return std::nullopt;
  const std::optional<Bindings> sizes = choose_unguarded_sizes(source_, SizeChoice::awkward);
  if (!sizes) return std::nullopt;
  std::string broken;
  try {
    check_guards(source_.graph.body(), *sizes);
    return std::nullopt;
  } catch (const Error& error) {
    broken = error.what();
  }
  const Sampler sampler(source_);
  const Draw draw{.domain = Draw::Domain::unit};
  try {
    options_.original(sampler.make(*sizes, draw));
  } catch (const Error&) {
    return std::nullopt;
  }
  return Check{.kind = "awkward",
               .sizes = sizes->describe(input_symbols(source_.graph)),
               .samples = sampler.origin(draw),
               .reference = "PyTorch",
               .outcome = Outcome::failed,
               .error = kInfinity,
               .detail = fmt::format("the captured graph does not take these sizes, though PyTorch does: {}.{}", broken,
                                     kFrozenAdvice),
               .fault = Check::Fault::capture};
}

std::vector<LayerError> Verifier::layer_errors(const Program& converted) {
  const auto first = std::ranges::find_if(trials(), &Trial::has_results);
  if (first == trials().end()) return {};
  const Tensors& inputs = first->calls[0];
  try {
    return transom::layer_errors(source_executor(), inputs, Executor(converted.graph),
                                 conformed(inputs, converted.graph), standard_for(converted));
  } catch (const Error&) {
    return {};  // The checks say why one of them does not run.
  }
}

}  // namespace transom
