// Most models need no calibration, so a file is first written by the rules alone, and verification's own runs show
// whether that is enough. Only if it is not are further narrowings simulated.

#include "driver/half_precision.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "driver/selection.h"
#include "ir/ops/ops.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "transforms/precision.h"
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

/// A target gives bools as floats, which would no longer be judged as exact.
Tensors like_outputs_of(const Graph& source, Tensors outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const DType dtype = source.outputs()[i].dtype();
    if (!is_inexact(dtype)) outputs[i] = cast(outputs[i], dtype);
  }
  return outputs;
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
  // Not every run that is made while trials are chosen becomes one, so they are only added below.
  std::vector<std::pair<Tensors, Survey::Run>> early_runs;
  const std::vector<Trial>& trials = verifier_->trials([&](const Tensors& inputs) {
    const Tensors& outputs = early_runs.emplace_back(inputs, survey.run(conformed(inputs, graph))).second.outputs;
    return like_outputs_of(verifier_->source().graph, outputs);
  });
  const auto run_and_add = [&](const Tensors& inputs) {
    const auto has_inputs = [&](const auto& early) {
      return std::ranges::equal(early.first, inputs, {}, identity_of, identity_of);
    };
    const auto early = std::ranges::find_if(early_runs, has_inputs);
    const Survey::Run run = early != early_runs.end() ? early->second : survey.run(conformed(inputs, graph));
    survey.add(run);
    return run.outputs;
  };
  for (size_t i = 0; i < trials.size(); ++i) {
    if (options_.progress) options_.progress(fmt::format("Checking the translation, {} of {}", i + 1, trials.size()));
    const Tensors results = verifier_->check_translation(i, graph, run_and_add);
    if (!is_coarse || results.empty()) continue;
    Trial& finer = finer_trials_[&trials[i]] = trials[i];
    finer.expected = like_outputs_of(verifier_->source().graph, results);
    finer.expected.resize(trials[i].expected.size());
    finer.is_from_graph = false;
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

/// The goals lie well within the limit, which leaves room for other inputs. A large model is only changed for an
/// extreme trial if it would otherwise fail.
CalibrationGoals SafeNarrowing::goals_for(const Trial& trial) const {
  const double limit = Standard::half_precision(options_.tolerance).tolerance;
  const double near_limit = 0.7 * limit;
  // On the Neural Engine, an op in float32 between two layers costs more than the digits that it saves.
  if (options_.optimize_for == Unit::neural_engine)
    return trial.is_extreme ? CalibrationGoals{limit, limit, limit}
                            : CalibrationGoals{limit / 6, near_limit, near_limit};
  if (trial.is_extreme)
    return is_small() ? CalibrationGoals{limit / 6, near_limit, near_limit} : CalibrationGoals{limit, limit, limit};
  return is_small() ? CalibrationGoals{limit / 15, limit / 6, limit / 6}
                    : CalibrationGoals{limit / 6, limit / 6, near_limit};
}

void SafeNarrowing::mend(const Trial& trial, std::optional<double> known_error) {
  const CalibrationGoals goals = goals_for(trial);
  const Standard standard = Standard::half_precision(options_.tolerance);
  const Excuses excuses = is_small() ? Excuses::near_ties : Excuses::half_rounding;
  const auto error_with = [&](const Exemptions& exempt) {
    const Executor executor(narrow(exempt).graph);
    try {
      const auto call = [&](const Tensors& inputs) { return executor.run(conformed(inputs, executor.graph())); };
      const Tensors results = trial.run(call, verifier_->source().signature.state_count);
      const Verdict verdict = verifier_->judge().judge(trial, results, standard, excuses);
      return is_small() || verdict.error > standard.tolerance ? verdict.error : verdict.overall;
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
  // The goals are aimed at once, and after that only a failure is worth another round. Rounded activations are
  // coarser than the goals in any precision.
  const bool aims = mendings_ == 0 && !has_quantizers(prepared_.graph);
  for (size_t position = 0; position < findings.plain_verdicts.size(); ++position) {
    const Check& check = findings.checks[position];
    const auto& [i, plain] = findings.plain_verdicts[position];
    // In a large model, single elements only count once they fail.
    const double error = is_small()                                ? plain.error
                         : check.outcome == Check::Outcome::failed ? check.error
                                                                   : std::min(plain.overall, check.error);
    const bool falls_short = check.outcome == Check::Outcome::failed || (aims && error > goals_for(trials[i]).free_ops);
    if (!falls_short || check.outcome == Check::Outcome::not_run) continue;
    const auto finer = finer_trials_.find(&trials[i]);
    const bool is_current = exempt_.size() == before && finer == finer_trials_.end();
    mend(finer == finer_trials_.end() ? trials[i] : finer->second, is_current ? std::optional(error) : std::nullopt);
  }
  // What the simulation does not show can only be mended wholesale.
  if (exempt_.size() == before && std::ranges::count(findings.checks, Check::Fault::precision, &Check::fault) > 0) {
    for (const Node* node : narrower_->roles().nodes()) exempt_.emplace(node->location.get(), Reason::drift);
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
