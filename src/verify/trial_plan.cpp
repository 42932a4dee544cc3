// Trials vary one thing at a time: first the user's samples as they are, then the sizes, then the values at the default
// sizes, and then the number of calls. Invented values may lie outside what the source can take, so each such trial is
// a list of draws from bold to mild, and the first is taken on which the source is finite.

#include "verify/trial_plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "ir/ops/ops.h"
#include "runtime/executor.h"
#include "runtime/feed.h"
#include "support/error.h"
#include "support/text.h"
#include "verify/cost.h"
#include "verify/dependence.h"
#include "verify/measure.h"
#include "verify/samples.h"
#include "verify/size_plan.h"
#include "verify/sizes.h"

namespace transom {
namespace {

using Kind = Sampler::Kind;

/// A run with less work than this takes no time worth saving, so such a model gets further trials.
constexpr double kCheapWork = 3e8;
/// With less than this, the ends of the ranges get other values too.
constexpr double kModestWork = 2.5e9;
constexpr int kStateSteps = 6;

/// How much of some outputs is a number. An infinity is as the source means it, unless a draw has made it appear.
struct Finiteness {
  int64_t elements = 0;
  int64_t nans = 0;
  int64_t infinities = 0;

  explicit Finiteness(const Tensors& outputs) {
    for (const Tensor& output : outputs) {
      elements += output.size();
      if (!is_inexact(output.dtype())) continue;
      const Tensor numbers = numbers_of(output);
      for (const float number : span_of(numbers)) {
        nans += std::isnan(number) ? 1 : 0;
        infinities += std::isinf(number) ? 1 : 0;
      }
    }
  }
  double share() const {
    return elements == 0 ? 1 : 1 - static_cast<double>(nans + infinities) / static_cast<double>(elements);
  }
};

/// Equal for equal tensors, and for those of any shape that hold one number throughout. Nothing without a finite
/// element.
std::optional<std::array<double, 3>> fingerprint(const Tensor& tensor) {
  constexpr int64_t kMostRead = 1 << 16;
  const Tensor numbers = numbers_of(tensor);
  std::optional<std::array<double, 3>> found;
  const int64_t step = (numbers.size() / kMostRead) | 1;
  for (int64_t i = 0; i < numbers.size(); i += step) {
    const double number = numbers.data<float>()[i];
    if (!std::isfinite(number)) continue;
    const auto [lowest, highest, sum] = found.value_or(std::array{number, number, 0.0});
    found = {std::min(lowest, number), std::max(highest, number), sum + number * static_cast<double>(i % 61 + 1)};
  }
  if (found && (*found)[0] == (*found)[1]) (*found)[2] = 0;
  return found;
}

/// Whether an integer input could be a size or a number of iterations, which must not be made large.
bool takes_sizes_from_data(const Graph& graph) {
  return any_node(graph, [](const Node& node) { return node.op.as<Item>() || node.op.as<While>(); });
}

/// torchvision does not check which image a box names, and reads outside its memory for one that was made up.
bool pools_boxes(const Graph& graph) {
  return any_node(graph,
                  [](const Node& node) { return node.location && node.location->op.starts_with("torchvision.roi_"); });
}

/// PyTorch leaves the factor of a matrix that is not positive definite unspecified.
bool needs_definite_matrices(const Graph& graph) {
  return any_node(graph, [](const Node& node) { return node.location && node.location->op.ends_with("cholesky_ex"); });
}

class Planner {
 public:
  Planner(const Program& source, const Reference& reference, const TrialOptions& options)
      : source_(source),
        reference_(reference),
        options_(options),
        symbols_(input_symbols(source.graph)),
        sampler_(source, options.samples.empty() ? Given() : arrange(source, options.samples[0])) {
    if (needs_definite_matrices(source.graph)) base_.domain = Draw::Domain::definite;
    if (takes_sizes_from_data(source.graph) || pools_boxes(source.graph))
      screen_.emplace(source.graph, source.signature.inputs).limit_iterations(kMostTrialIterations);
  }

  TrialPlan plan() && {
    for (const NamedTensors& sample : options_.samples) add_given(arrange(source_, sample));
    if (options_.has_enough_samples) {
      add_boundaries();
    } else {
      add_invented();
    }
    return std::move(plan_);
  }

 private:
  using Given = std::vector<std::optional<Tensor>>;

  void add_boundaries() {
    const bool branches = any_node(source_.graph, [](const Node& node) { return node.op.as<If>() != nullptr; });
    for (const PlannedSizes& planned : plan_sizes(source_, options_.further_conditions)) {
      if (branches && planned.kind == "boundary") add_sizes(planned);
    }
    look_for_variety(plan_.trials.at(0).sizes);
  }

  void add_invented() {
    std::optional<Bindings> usual;
    std::map<std::string_view, Bindings> ends;
    for (const PlannedSizes& planned : plan_sizes(source_, options_.further_conditions)) {
      const std::optional<Bindings> taken = add_sizes(planned);
      if (!usual) usual = taken;
      if (taken && (planned.kind == "smallest" || planned.kind == "largest")) ends.try_emplace(planned.kind, *taken);
    }
    if (!usual) return;
    // The default sizes may be the smallest, where too little is computed for values to matter.
    const bool prefers_sample = !options_.samples.empty() && is_cheap(plan_.trials[0].sizes);
    const Bindings sizes = prefers_sample ? plan_.trials[0].sizes : *usual;
    add_levels(sizes);
    add_further_values(sizes);
    for (const auto& [kind, end] : ends) {
      if (describe(end) != describe(sizes) && cost_at(source_.graph, end).work < kModestWork) add_levels(end);
    }
    if (source_.signature.state_count > 0) add_steps(sizes);
    look_for_variety(sizes);
  }

  std::string describe(const Bindings& sizes) const { return sizes.describe(symbols_); }
  size_t judged_output_count() const {
    return source_.graph.outputs().size() - (options_.has_enough_samples ? source_.signature.state_count : 0);
  }
  bool is_cheap(const Bindings& sizes) const { return cost_at(source_.graph, sizes).work < kCheapWork; }

  /// It has no results if the reference fails.
  Trial run(std::string_view kind, const Bindings& sizes, std::vector<Tensors> calls, std::string origin,
            bool is_extreme = false) const {
    const bool saves_a_run = is_extreme && reference_.translation && !is_cheap(sizes);
    Trial trial{.check = {std::string(kind), describe(sizes), std::move(origin),
                          saves_a_run ? "its translation" : reference_.name},
                .sizes = sizes,
                .calls = std::move(calls),
                .is_from_graph = reference_.is_graph,
                .is_extreme = is_extreme};
    if (options_.progress) options_.progress(fmt::format("Running the source, {}", kind));
    try {
      if (screen_ && kind != "given" && (kind != "default" || pools_boxes(source_.graph)))
        trial.run([&](const Tensors& inputs) { return screen_->run(inputs); }, source_.signature.state_count);
      trial.expected = trial.run(saves_a_run ? reference_.translation : reference_.call, source_.signature.state_count);
      trial.expected.resize(judged_output_count());
    } catch (const Error& error) {
      trial.check.detail = fmt::format("{} does not run on these inputs: {}", reference_.name, error.what());
    }
    return trial;
  }

  Trial run(std::string_view kind, const Bindings& sizes, const Draw& draw) const {
    const Tensors inputs = sampler_.make(sizes, draw);
    return run(kind, sizes, {inputs}, sampler_.origin(draw) + sampler_.describe_change(inputs, draw),
               draw.loudness != 0 || draw.shift != 0 || draw.offset != 0);
  }

  /// The inputs that a sample leaves out are filled in.
  void add_given(const Given& given) {
    const std::optional<Bindings> sizes =
        choose_sizes(source_, SizeChoice::usual, options_.further_conditions, sizes_of_samples(source_, given));
    check(sizes.has_value(), "the sizes of your sample are not among those that the model takes");
    const Sampler sampler(source_, given);
    const Draw as_given{.keeps_given = true};
    const size_t plain = given.size() - source_.signature.state_count;
    const bool is_whole =
        std::ranges::all_of(std::span(given).first(plain), [](const auto& tensor) { return tensor.has_value(); });
    Trial trial = run("given", *sizes, {sampler.make(*sizes, as_given)},
                      options_.has_enough_samples ? "built-in samples" : sampler.origin(as_given));
    if (is_whole && !trial.has_results()) fail("on your sample, {}", trial.check.detail);
    if (trial.has_results() && !sampler.invents_any()) done_.insert(trial.check.sizes);
    plan_.trials.push_back(std::move(trial));
  }

  /// With the domain of invented floats on which most of the outputs are finite.
  Trial run_in_best_domain(std::string_view kind, const Bindings& sizes) {
    Trial best = run(kind, sizes, base_);
    const auto merit = [](const Trial& trial) { return trial.has_results() ? Finiteness(trial.expected).share() : -1; };
    double best_merit = merit(best);
    // An infinity that the user's own sample gives is meant.
    if (std::exchange(has_chosen_domain_, best.has_results()) && best.has_results()) return best;
    if (!sampler_.invents_any() && !options_.samples.empty()) return best;
    using enum Draw::Domain;
    for (const Draw::Domain domain : {unit, above_one, negative, definite}) {
      if (best_merit == 1 || (best_merit > 0 && (domain == definite || !sampler_.invents_any()))) break;
      const Draw draw{.domain = domain, .invents_floats = !sampler_.invents_any()};
      Trial other = run(kind, sizes, draw);
      if (const double found = merit(other); found > best_merit)
        std::tie(best, best_merit, base_) = std::tuple(std::move(other), found, draw);
    }
    has_chosen_domain_ = best.has_results();
    return best;
  }

  /// Returns the sizes that the source ran at.
  std::optional<Bindings> add_sizes(const PlannedSizes& planned) {
    std::optional<Trial> first_failure;
    std::optional<Bindings> taken;
    for (const Bindings& sizes : planned.choices) {
      if (!done_.contains(describe(sizes))) {
        Trial trial = run_in_best_domain(planned.kind, sizes);
        if (!trial.has_results()) {
          if (!first_failure) first_failure = std::move(trial);
          continue;
        }
        done_.insert(trial.check.sizes);
        plan_.trials.push_back(std::move(trial));
      }
      taken = sizes;
      break;
    }
    if (first_failure) plan_.trials.push_back(std::move(*first_failure));
    if (planned.choices.empty())
      plan_.trials.push_back(
          {{.kind = std::string(planned.kind), .detail = "no input sizes were found that both models take"}});
    return taken;
  }

  /// Adds the first of the draws that leaves the outputs as finite as they were. Returns whether there was one.
  bool add_first_finite(std::string_view kind, const Bindings& sizes, const std::vector<Draw>& draws) {
    if (kind == "shifted" && needs_definite_matrices(source_.graph)) return false;
    const auto first = std::ranges::find_if(plan_.trials, &Trial::has_results);
    const Finiteness before(first->expected);
    for (const Draw& draw : draws) {
      Trial trial = run(kind, sizes, draw);
      if (!trial.has_results()) continue;
      const Finiteness after(trial.expected);
      if ((after.nans > 0 && before.nans == 0) || (after.infinities > 0 && before.infinities == 0)) continue;
      if (after.share() < before.share() / 2) continue;
      plan_.trials.push_back(std::move(trial));
      return true;
    }
    return false;
  }

  template <class T>
  std::vector<Draw> draws_with(T Draw::*member, std::initializer_list<T> values) const {
    std::vector<Draw> draws;
    for (const T value : values) draws.emplace_back(base_).*member = value;
    return draws;
  }

  Draw fresh_draw(uint64_t seed) const {
    return {.domain = base_.domain, .invents_floats = true, .invents_ids = true, .seed = seed};
  }

  void add_levels(const Bindings& sizes) {
    Draw other = base_;
    other.invents_ids = true;
    other.seed = 1;
    if (sampler_.has(Kind::ids) && sampler_.origin(other) != sampler_.origin(base_))
      add_first_finite("other", sizes, {other});
    if (!sampler_.has(Kind::floats) && !sampler_.has(Kind::pixels)) return;
    add_first_finite("loud", sizes, draws_with(&Draw::loudness, {1.0, 0.5, 0.25}));
    add_first_finite("quiet", sizes, draws_with(&Draw::loudness, {-1.0, -0.5, -0.25}));
    if (!sampler_.has(Kind::floats) || cost_at(source_.graph, sizes).work >= 2 * kCheapWork) return;
    add_first_finite("shifted", sizes, draws_with(&Draw::shift, {16.0, 2.0}));
  }

  void add_further_values(const Bindings& sizes) {
    if (sampler_.has(Kind::integers)) {
      add_first_finite("large", sizes,
                       takes_sizes_from_data(source_.graph)
                           ? draws_with<int64_t>(&Draw::offset, {3})
                           : draws_with<int64_t>(&Draw::offset, {50'000, 4000, 200, 10}));
    }
    if (!is_cheap(sizes)) return;
    if (sampler_.has(Kind::floats)) {
      add_first_finite("loud", sizes, draws_with(&Draw::loudness, {0.4}));
      add_first_finite("shifted", sizes, draws_with(&Draw::shift, {-4.0}));
      // Much like pixels from 0 to 255.
      Draw bright = base_;
      std::tie(bright.loudness, bright.shift) = std::pair(0.9, 3.0);
      add_first_finite("shifted", sizes, {bright});
    }
    if (sampler_.has(Kind::integers) && !takes_sizes_from_data(source_.graph))
      add_first_finite("large", sizes, draws_with<int64_t>(&Draw::offset, {-100, 100}));
  }

  void add_steps(const Bindings& sizes) {
    std::vector<Tensors> calls;
    for (Draw draw = base_; std::ssize(calls) < kStateSteps; ++draw.seed) {
      calls.push_back(sampler_.make(sizes, draw));
      draw.invents_ids = true;
      draw.loudness = draw.seed % 2 == 0 ? -0.1 : 0;
    }
    // A cache may be full after a few steps.
    Trial trial = run("steps", sizes, calls, sampler_.origin(base_));
    while (!trial.has_results() && calls.size() > 2) {
      calls.pop_back();
      trial = run("steps", sizes, calls, sampler_.origin(base_));
    }
    plan_.trials.push_back(std::move(trial));
  }

  bool was_finite(size_t output) const {
    return std::ranges::any_of(
        plan_.trials, [&](const Trial& trial) { return trial.has_results() && fingerprint(trial.expected[output]); });
  }

  /// Whether the output has been finite, and not the same in every trial.
  bool has_varied(size_t output) const {
    std::set<std::array<double, 3>> seen;
    // Where the data decide how many elements there are, that number is a result too.
    std::set<int64_t> counts;
    const Dim count = source_.graph.outputs()[output].shape().product();
    bool was_empty = false;
    for (const Trial& trial : plan_.trials) {
      if (!trial.has_results()) continue;
      if (!trial.sizes.find(count)) counts.insert(trial.expected[output].size());
      if (const auto found = fingerprint(trial.expected[output])) seen.insert(*found);
      was_empty = was_empty || trial.expected[output].size() == 0;
      if (seen.size() > (was_empty || counts.size() > 1 ? 0U : 1U)) return true;
    }
    return false;
  }

  /// An output that shows nothing yet, where that matters: if it follows a selection, or if no other shows anything.
  /// Labels and flags may stay the same beside selected values that vary.
  std::optional<size_t> find_idle_output(const std::vector<Dependence>& dependences) const {
    std::optional<size_t> idle;
    std::optional<size_t> idle_flags;
    bool any_has_varied = false;
    bool selection_has_varied = false;
    for (size_t i = 0; i < judged_output_count(); ++i) {
      const Value output = source_.graph.outputs()[i];
      if (!dependences[output.id()].on_inputs || output.shape().product() == 0) continue;
      const bool follows_selection = dependences[output.id()].on_selection;
      if (has_varied(i)) {
        any_has_varied = true;
        selection_has_varied |= follows_selection;
      } else if (!follows_selection) {
        idle = idle.value_or(i);
      } else if (is_inexact(output.dtype()) || !was_finite(i)) {
        return i;
      } else {
        idle_flags = idle_flags.value_or(i);
      }
    }
    if (idle_flags && !selection_has_varied) return idle_flags;
    return any_has_varied ? std::nullopt : idle;
  }

  void look_for_variety(const Bindings& sizes) {
    const std::vector<Dependence> dependences = find_dependences(source_.graph);
    std::vector<Draw> draws{fresh_draw(2), {.domain = Draw::Domain::whole, .invents_floats = true, .seed = 3}};
    for (const double loudness : {0.0, 1.0, 2.0, 4.0}) {
      for (const double shift : {0.0, 2.0, -2.0}) {
        Draw& draw = draws.emplace_back(fresh_draw(draws.size() + 2));
        std::tie(draw.loudness, draw.shift) = std::pair(loudness, shift);
      }
    }
    std::optional<size_t> idle = find_idle_output(dependences);
    for (auto draw = draws.begin(); idle && draw != draws.end(); ++draw) {
      if (!add_first_finite("other", sizes, {*draw})) continue;
      const std::optional<size_t> still_idle = find_idle_output(dependences);
      if (still_idle == idle) plan_.trials.pop_back();
      idle = still_idle;
    }
    if (!idle) return;

    const Dependence& dependence = dependences[source_.graph.outputs()[*idle].id()];
    plan_.hides_work = !was_finite(*idle) || dependence.on_weights || dependence.on_selection;
    plan_.emptiness = fmt::format("the output \"{}\" was {} on every input that was tried, so nothing was compared",
                                  printable(source_.signature.outputs[*idle]),
                                  was_finite(*idle) ? "the same" : "empty or not finite");
  }

  const Program& source_;
  const Reference& reference_;
  const TrialOptions& options_;
  Shape symbols_;
  Sampler sampler_;
  /// Runs first where PyTorch could go into an endless loop, or read outside its memory.
  std::optional<Executor> screen_;
  /// The draw of the ordinary trials.
  Draw base_;
  bool has_chosen_domain_ = false;
  std::set<std::string> done_;
  TrialPlan plan_;
};

}  // namespace

TrialPlan plan_trials(const Program& source, const Reference& reference, const TrialOptions& options) {
  return Planner(source, reference, options).plan();
}

}  // namespace transom
