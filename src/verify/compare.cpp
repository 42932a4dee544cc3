#include "verify/compare.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "base/error.h"
#include "base/text.h"
#include "runtime/feed.h"
#include "verify/divergence.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom {
namespace {

/// At a degenerate size an output can vanish. It is then measured against this share of its size in the first check.
constexpr double kInheritedScale = 0.01;
constexpr std::string_view kFrozenAdvice =
    "A trace freezes the sizes and branches that Python code looked at; use torch.export or torch.jit.script for such "
    "code.";

bool has_finite_values(const Tensors& outputs) {
  return std::ranges::any_of(outputs, [](const Tensor& output) {
    return output.size() == 0 || std::ranges::any_of(numbers_of(output), [](double x) { return std::isfinite(x); });
  });
}

bool all_finite(const Tensors& outputs) {
  return std::ranges::all_of(outputs, [](const Tensor& output) {
    return std::ranges::all_of(numbers_of(output), [](double x) { return std::isfinite(x); });
  });
}

/// The shape as a file would give it: complex numbers as pairs, and a scalar as a vector.
Ints shape_in_file(const Tensor& tensor) {
  if (is_complex(tensor.dtype())) return as_real_pairs(tensor).shape();
  return tensor.rank() == 0 ? Ints{1} : tensor.shape();
}

/// A size that depends on the data may be zero.
bool may_have_empty_tensor(const Program& program, const Tensors& inputs) {
  Bindings sizes;
  for (size_t i = 0; i < inputs.size(); ++i)
    match_input(program.signature.inputs[i], program.graph.inputs()[i].type(), inputs[i], sizes);
  bool found = std::ranges::count(inputs, 0, &Tensor::size) > 0;
  for_each_node(program.graph.body(), [&](const Node& node) {
    for (const Type& type : node.types)
      found = found || std::ranges::any_of(type.shape, [&](const Dim& size) { return sizes.find(size) <= 0; });
  });
  return found;
}

class Comparison {
 public:
  Comparison(const Program& source, const Program& converted, const CompareOptions& options, Report& report)
      : source_(source),
        converted_(converted),
        options_(options),
        report_(report),
        given_(arrange(source, options.samples)),
        sampler_(source, given_),
        measure_(source.graph, converted.graph),
        source_executor_(source.graph, source.signature.inputs),
        converted_executor_(converted.graph, converted.signature.inputs) {}

  void run() {
    const std::vector<Condition>& further = options_.further_conditions;
    if (!options_.samples.empty())
      check_at("given", choose_sizes(source_, SizeChoice::usual, further, sizes_of_samples(source_, given_)));
    check_at("default", choose_sizes(source_, SizeChoice::usual, further));
    check_at("smallest", choose_sizes(source_, SizeChoice::smallest, further));
    check_at("awkward", choose_sizes(source_, SizeChoice::awkward, further));
    if (options_.original.run && options_.may_have_frozen_sizes) check_guards_are_the_originals();
  }

 private:
  void check_at(std::string kind, const std::optional<Bindings>& sizes) {
    Check check{.kind = std::move(kind), .samples = sampler_.origin(), .tolerance = measure_.tolerance()};
    if (sizes) {
      check.sizes = sizes->describe(input_symbols(source_.graph));
      if (std::ranges::count(done_, check.sizes) > 0) return;
      done_.push_back(check.sizes);
      if (options_.progress) options_.progress(check.sizes.empty() ? "Verifying" : "Verifying at " + check.sizes);
      run_check(*sizes, check);
    } else {
      check.detail = "no input sizes were found that both models take";
    }
    report_.checks.push_back(std::move(check));
  }

  /// A trace that froze a size often shows it only by a guard, which keeps the other checks away from where it is
  /// wrong.
  void check_guards_are_the_originals() {
    const std::optional<Bindings> sizes = choose_unguarded_sizes(source_, SizeChoice::awkward);
    if (!sizes) return;
    try {
      check_guards(source_.graph.body(), *sizes);
    } catch (const Error& broken) {
      if (!run_original(sampler_.make(*sizes, Sampler::Style::positive))) return;
      report_.checks.push_back({"awkward", sizes->describe(input_symbols(source_.graph)), sampler_.origin(), "PyTorch",
                                Check::Outcome::failed, std::numeric_limits<double>::infinity(), measure_.tolerance(),
                                fmt::format("{} does not take these sizes, though PyTorch does: {}. {}", kCaptureFault,
                                            broken.what(), kFrozenAdvice)});
    }
  }

  std::optional<Tensors> run_original(const Tensors& inputs) {
    try {
      return options_.original.run(inputs);
    } catch (const Error& error) {
      original_failure_ = error.what();
      return std::nullopt;
    }
  }

  /// Replaces the source's results by the original's, if that runs. False if they are not the same.
  bool consult_original(const Tensors& inputs, Tensors& expected, Check& check) {
    std::optional<Tensors> results = run_original(inputs);
    if (!results) {
      report_.warnings.push_back(
          fmt::format("PyTorch fails in the {} check, which so compares with the captured graph: {}", check.kind,
                      original_failure_));
      return true;
    }
    check.reference = "PyTorch";
    try {
      transom::check(results->size() == expected.size(), "it has {} outputs, not {}", expected.size(), results->size());
      for (size_t i = 0; i < expected.size(); ++i) {
        if (is_complex((*results)[i].dtype()) == is_complex(expected[i].dtype()))
          (*results)[i] = cast((*results)[i], expected[i].dtype());
      }
      const size_t worst = measure_outputs(*results, expected, check);
      transom::check(check.error <= check.tolerance, "the output \"{}\" differs", source_.signature.outputs[worst]);
    } catch (const Error& error) {
      if (check.error <= check.tolerance) check.error = std::numeric_limits<double>::infinity();
      check.detail = fmt::format("{} does not compute what PyTorch does: {}. {}", kCaptureFault, error.what(),
                                 options_.may_have_frozen_sizes ? kFrozenAdvice : "");
      check.outcome = Check::Outcome::failed;
      return false;
    }
    check.error = 0;
    expected = std::move(*results);
    return true;
  }

  /// Inputs on which the source gives finite results, or else at least some.
  std::pair<Tensors, Tensors> run_source(const Bindings& sizes) const {
    const auto attempt = [&](Sampler::Style style) {
      Tensors inputs = sampler_.make(sizes, style);
      Tensors outputs = source_executor_.run(inputs);
      return std::pair(std::move(inputs), std::move(outputs));
    };
    if (!sampler_.seeds_any()) return attempt(Sampler::Style::varied);
    try {
      if (auto varied = attempt(Sampler::Style::varied); all_finite(varied.second)) return varied;
    } catch (const Error&) {
      // The second attempt succeeds, or fails and says why.
    }
    return attempt(Sampler::Style::positive);
  }

  void run_check(const Bindings& sizes, Check& check) {
    Tensors inputs;
    Tensors expected;
    try {
      std::tie(inputs, expected) = run_source(sizes);
      transom::check(has_finite_values(expected), "no result is finite");
    } catch (const Error& error) {
      check.detail = fmt::format("the source does not run on these inputs: {}", error.what());
      return;
    }
    if (options_.original.run && !consult_original(inputs, expected, check)) return;
    try {
      Tensors fed;
      for (size_t i = 0; i < inputs.size(); ++i) fed.push_back(feed(inputs[i], converted_.graph.inputs()[i].type()));
      const size_t worst = measure_outputs(expected, run_converted(fed, check), check);
      const auto measure_layers = [&] {
        return layer_errors(source_executor_, inputs, converted_executor_, fed, measure_);
      };
      if (options_.layers != nullptr && options_.layers->empty()) *options_.layers = measure_layers();
      if (check.error <= check.tolerance) {
        check.outcome = Check::Outcome::passed;
        return;
      }
      const std::vector<LayerError> layers = measure_layers();
      const auto beyond =
          std::ranges::find_if(layers, [&](const LayerError& layer) { return layer.error > check.tolerance; });
      const std::string first = beyond == layers.end() ? source_.graph.outputs()[worst].node().describe()
                                                       : fmt::format("{} (error {:.2g})", beyond->place, beyond->error);
      check.detail = fmt::format("the output \"{}\" differs; the first op that diverges is {}",
                                 printable(source_.signature.outputs[worst]), first);
    } catch (const Error& error) {
      check.error = std::numeric_limits<double>::infinity();
      check.detail = error.what();
    }
    check.outcome = Check::Outcome::failed;
  }

  static Tensor feed(const Tensor& input, const Type& type) {
    const bool holds_pairs = is_complex(type.dtype) && is_float(input.dtype()) && input.rank() == type.rank() + 1 &&
                             input.shape().back() == 2;
    return conform(holds_pairs ? from_real_pairs(cast(input, real_dtype(type.dtype))) : input, type);
  }

  Tensors run_converted(const Tensors& inputs, const Check& check) {
    const auto observe = [&](Value value, const Tensor& tensor) {
      if (tensor.size() > 0 || std::exchange(warned_of_empty_, true)) return;
      report_.warnings.push_back(
          fmt::format("In the {} check, {} gives an empty tensor, which can fail on a device (rule 4).", check.kind,
                      value.node().describe()));
    };
    return with_context([] { return "the converted model does not run"; },
                        [&] {
                          // A run that is watched cannot fuse its ops.
                          const bool watches = options_.warn_of_empty_tensors && !warned_of_empty_ &&
                                               may_have_empty_tensor(converted_, inputs);
                          return watches ? converted_executor_.run(inputs, observe) : converted_executor_.run(inputs);
                        });
  }

  /// Sets the check's error, and returns the output that has it.
  size_t measure_outputs(const Tensors& expected, const Tensors& actual, Check& check) {
    size_t worst = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      if (shape_in_file(expected[i]) != shape_in_file(actual[i])) {
        fail("the output \"{}\" of {} is {}, not {}", source_.signature.outputs[i],
             source_.graph.outputs()[i].node().describe(), Type::of(actual[i]), Type::of(expected[i]));
      }
      const std::vector<double> numbers = numbers_of(expected[i]);
      if (first_scales_.size() == i) first_scales_.push_back(measure_.scale(numbers));
      // A class follows from the scores, and a tie between them may fall either way.
      if (source_.signature.classes && source_.signature.classes->label_output == i) continue;
      double error = measure_.error(numbers, numbers_of(actual[i]), !is_inexact(expected[i].dtype()),
                                    kInheritedScale * first_scales_[i]);
      // Doubles cannot tell large integers apart.
      if (expected[i].dtype() == DType::i64 && error == 0 && to_ints(expected[i]) != to_ints(actual[i]))
        error = std::numeric_limits<double>::infinity();
      if (error > check.error) std::tie(check.error, worst) = std::pair(error, i);
    }
    return worst;
  }

  const Program& source_;
  const Program& converted_;
  const CompareOptions& options_;
  Report& report_;
  std::vector<std::optional<Tensor>> given_;
  Sampler sampler_;
  Measure measure_;
  Executor source_executor_;
  Executor converted_executor_;
  std::vector<std::string> done_;
  std::vector<double> first_scales_;
  bool warned_of_empty_ = false;
  std::string original_failure_;
};

}  // namespace

void compare_programs(const Program& source, const Program& converted, const CompareOptions& options, Report& report) {
  const Graph& a = source.graph;
  const Graph& b = converted.graph;
  check(a.inputs().size() == b.inputs().size() && a.outputs().size() == b.outputs().size(),
        "the models cannot be compared: one has {} inputs and {} outputs, the other {} and {}", a.inputs().size(),
        a.outputs().size(), b.inputs().size(), b.outputs().size());
  Comparison(source, converted, options, report).run();
}

}  // namespace transom
