// Most models need no calibration, so a file is first written by the rules alone, and verification's own runs show
// whether that is enough. Only if it is not are further narrowings simulated.

#include "api/half_precision.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "api/selection.h"
#include "base/deferred.h"
#include "base/error.h"
#include "ops/ops.h"
#include "passes/precision.h"
#include "verify/survey.h"

namespace transom {
namespace {

using half::Reason;
using Excuses = Judge::Excuses;

/// With no more weights than this, nobody minds if they take twice the room.
constexpr int64_t kFewWeights = 1 << 16;
constexpr int kMostMendings = 3;

HalfShare half_share_of(const Graph& graph) {
  struct Count {
    double half = 0;
    double all = 0;
    void add(DType dtype, double amount) {
      all += is_float(dtype) ? amount : 0;
      half += dtype == DType::f16 ? amount : 0;
    }
    double share() const { return all > 0 ? half / all : 1; }
  };
  Count weights;
  Count ops;
  std::set<const void*> seen;
  for_each_node(graph.body(), [&](const Node& node) {
    const Tensor* constant = constant_of(node.result());
    if (constant != nullptr && constant->size() > 1 && seen.insert(identity_of(*constant)).second)
      weights.add(constant->dtype(), static_cast<double>(constant->size()));
    if (computes_on_floats(node)) ops.add(std::ranges::find_if(node.inputs, is_float, &Value::dtype)->dtype(), 1);
  });
  return {weights.share(), ops.share()};
}

/// One for each source op.
std::vector<KeptOp> kept_ops_of(const half::Narrowed& narrowed) {
  std::vector<KeptOp> kept;
  std::set<std::string> listed;
  for (const auto& [node, reason] : narrowed.kept) {
    const Location place = node->location ? *node->location : Location{.op = node->op.name()};
    if (listed.insert(node->describe()).second)
      kept.push_back({node->describe(), std::string(name_of(reason)), printable(place.op), printable(place.module),
                      printable(place.line)});
  }
  return kept;
}

}  // namespace

Graph SafeNarrowing::operator()(half::Prepared prepared) {
  if (mendings_ == 0) {
    narrower_.reset();
    prepared_ = std::move(prepared);
    expect_selections_match(prepared_.graph, options_);
    narrower_ = std::make_unique<half::Narrower>(prepared_, survey());
  }
  half::Narrowed narrowed = narrow(exempt_);
  kept_ = kept_ops_of(narrowed);
  share_ = half_share_of(narrowed.graph);
  return std::move(narrowed.graph);
}

half::Evidence SafeNarrowing::survey() {
  const Graph& graph = prepared_.graph;
  if (verifier_ == nullptr) return half::assumed_evidence(graph);
  Survey survey(graph, verifier_->source().signature);
  const bool is_coarse = has_half_precision(verifier_->source().graph);
  const std::vector<Trial>& trials = verifier_->trials();
  for (size_t i = 0; i < trials.size(); ++i) {
    if (options_.progress) options_.progress(fmt::format("Checking the translation, {} of {}", i + 1, trials.size()));
    Tensors results = verifier_->check_translation(
        i, graph, [&](const Tensors& inputs) { return survey.run(conformed(inputs, graph)); });
    if (!is_coarse || results.empty()) continue;
    Trial& finer = finer_trials_[&trials[i]] = trials[i];
    finer.expected = std::move(results);
  }
  return survey.evidence();
}

half::Narrowed SafeNarrowing::narrow(const Exemptions& exempt) const {
  return narrower_->narrow([&](const Node& node) {
    if (is_selected(node, options_)) return Reason::selected;
    const auto found = exempt.find(node.location.get());
    return found == exempt.end() ? Reason::none : found->second;
  });
}

bool SafeNarrowing::is_small() const {
  const half::Roles& roles = narrower_->roles();
  return std::transform_reduce(roles.nodes().begin(), roles.nodes().end(), int64_t{0}, std::plus(),
                               [&](const Node* node) { return roles.weights(*node); }) <= kFewWeights;
}

/// The goals lie well within the limit, which leaves room for other inputs. A large model is only cut or enlarged for
/// an extreme trial if it would otherwise come near to failing.
CalibrationGoals SafeNarrowing::goals_for(const Trial& trial) const {
  const double limit = Standard::half_precision(options_.tolerance).tolerance;
  const double near_limit = 0.7 * limit;
  if (is_small())
    return {limit / 15, trial.is_extreme ? limit / 3 : limit / 6, trial.is_extreme ? limit / 3 : limit / 6};
  return trial.is_extreme ? CalibrationGoals{near_limit, near_limit, near_limit}
                          : CalibrationGoals{limit / 6, limit / 6, near_limit};
}

void SafeNarrowing::mend(const Trial& trial, std::optional<double> known_error) {
  const CalibrationGoals goals = goals_for(trial);
  // Excuses are looked for down to the error at which weights would be given up.
  const Standard standard =
      Standard::half_precision(std::max(goals.weights, 0.7 * Standard::half_precision(options_.tolerance).tolerance));
  const Excuses excuses = is_small() ? Excuses::near_ties : Excuses::half_rounding;
  const auto error_with = [&](const Exemptions& exempt) {
    const Executor executor(narrow(exempt).graph);
    try {
      const auto call = [&](const Tensors& inputs) { return executor.run(conformed(inputs, executor.graph())); };
      return verifier_->judge()
          .judge(trial, trial.run(call, verifier_->source().signature.state_count), standard, excuses)
          .error;
    } catch (const Error&) {
      return std::numeric_limits<double>::infinity();
    }
  };
  const double error = known_error ? *known_error : error_with(exempt_);
  if (error <= goals.free_ops) return;
  if (options_.progress) options_.progress(fmt::format("Calibrating on the {} check", trial.check.kind));
  calibrate(prepared_.graph, narrower_->roles(), conformed(trial.calls.back(), prepared_.graph), goals, error,
            error_with, exempt_);
}

bool SafeNarrowing::mend(const Findings& findings) {
  if (narrower_ == nullptr || mendings_ == kMostMendings || verifier_->has_failed_translation()) return false;
  const std::vector<Trial>& trials = verifier_->trials();
  const size_t before = exempt_.size();
  for (size_t i = 0; i < trials.size(); ++i) {
    const Check& check = findings.checks[i];
    const double error = is_small() ? findings.plain_errors[i] : check.error;
    // The goals are aimed at once. After that only a failure is worth another round.
    const bool falls_short =
        check.outcome == Check::Outcome::failed || (mendings_ == 0 && error > goals_for(trials[i]).free_ops);
    if (!falls_short || check.outcome == Check::Outcome::not_run) continue;
    const auto finer = finer_trials_.find(&trials[i]);
    const bool is_current = exempt_.size() == before && finer == finer_trials_.end() && !trials[i].is_extreme;
    mend(finer == finer_trials_.end() ? trials[i] : finer->second, is_current ? std::optional(error) : std::nullopt);
  }
  if (exempt_.size() == before) return false;
  ++mendings_;
  return true;
}

void SafeNarrowing::describe(Report& report) const {
  report.kept_in_fp32 = kept_;
  report.float16 = share_;
}

}  // namespace transom
