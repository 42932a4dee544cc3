#include "verify/judge.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/quantize.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "verify/cost.h"
#include "verify/jitter.h"

namespace transom {
namespace {

using Excuses = Judge::Excuses;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// Some units in the last place, since a long sum gathers that many.
constexpr double kSingleRounding = 0x1p-20;
constexpr double kHalfRounding = 0x1p-11;
/// A few draws do not show the farthest that an element can move.
constexpr float kAllowedMoves = 4;
/// A draw moves every element a little, but only tips some of the ties.
constexpr int kMostDraws = 3;
constexpr int kMostDrawsInHalf = 6;
constexpr int kMostDrawsForTies = 24;
/// An error of a few times the limit is likelier drift than a tie, and is not worth many runs that are this long.
constexpr double kLargestDrift = 4;
constexpr double kLongRun = 1e10;
/// Where draws have cut the error to this share, further ones may explain the rest.
constexpr double kPromisingShare = 0.7;
/// At a degenerate size an output can be all zeros. It is then judged by this share of its size in the first trial.
constexpr double kInheritedScale = 0.01;
/// So few elements may all be small by chance.
constexpr int64_t kFewElements = 8;

Jitter jitter_for(Excuses excuses) {
  if (excuses == Excuses::own_rounding) return {kSingleRounding, 0};
  return {excuses == Excuses::near_ties ? kSingleRounding : kHalfRounding, Standard::half_precision().tolerance};
}

bool is_in_doubt(const Trial& trial, size_t output) {
  return trial.is_extreme || trial.expected[output].size() < kFewElements;
}

float lower_quartile_of(std::vector<float> values) {
  const auto quartile = values.begin() + std::ssize(values) / 4;
  std::ranges::nth_element(values, quartile);
  return std::isfinite(*quartile) ? *quartile : 0;
}

float farthest_of(const std::vector<float>& moves) {
  float farthest = 0;
  for (const float move : moves) farthest = std::isfinite(move) ? std::max(farthest, move) : farthest;
  return farthest;
}

}  // namespace

Ints shape_in_file(const Tensor& tensor) {
  if (is_complex(tensor.dtype())) return as_real_pairs(tensor).shape();
  return tensor.rank() == 0 ? Ints{1} : tensor.shape();
}

Judge::Judge(const Program& source, const std::vector<Trial>& trials)
    : source_(source),
      has_decisions_(has_decisions(source.graph)),
      has_quantizers_(has_quantizers(source.graph)),
      first_scales_(source.graph.outputs().size()) {
  const auto first = std::ranges::find_if(trials, &Trial::has_results);
  if (first != trials.end()) std::ranges::transform(first->expected, first_scales_.begin(), typical_size);
}

Verdict Judge::judge(const Trial& trial, const Tensors& actual, const Standard& standard, Excuses excuses) {
  Verdict verdict = measure_outputs(trial, actual, standard, excuses);
  const auto draw_while_failing = [&](Excuses kind, int most) {
    while (kind <= excuses && verdict.error > standard.tolerance && noises_[{&trial, kind}].draws < most) {
      draw_noise(trial, kind);
      verdict = measure_outputs(trial, actual, standard, excuses);
    }
  };
  // The likeliest excuse is tried first.
  if (std::isfinite(verdict.error) && (verdict.overall <= standard.tolerance || is_in_doubt(trial, verdict.output)))
    draw_while_failing(Excuses::half_rounding, kMostDrawsInHalf);
  draw_while_failing(Excuses::own_rounding, kMostDraws);
  // On extreme inputs a saturated gate is a decision too, and only a rare draw tips it.
  if (trial.is_extreme && !standard.is_half && is_unsteady(trial, verdict.output, standard))
    draw_while_failing(Excuses::own_rounding, kMostDrawsForTies);
  if (has_decisions_ && verdict.error > standard.tolerance) {
    const bool drifts = standard.is_half && verdict.error < kLargestDrift * standard.tolerance &&
                        cost_at(source_.graph, trial.sizes).work > kLongRun;
    draw_while_failing(std::min(excuses, Excuses::near_ties), drifts ? kMostDraws : kMostDrawsForTies);
  }
  if (verdict.overall <= standard.tolerance || is_in_doubt(trial, verdict.output))
    draw_while_failing(Excuses::half_rounding, kMostDrawsInHalf);
  // Loud inputs turn a softmax into a decision, which has ties like any other.
  if (trial.is_extreme && verdict.error > standard.tolerance &&
      verdict.error < kPromisingShare * measure_outputs(trial, actual, standard, Excuses::own_rounding).error)
    draw_while_failing(Excuses::half_rounding, kMostDrawsForTies);
  return verdict;
}

Verdict Judge::measure_outputs(const Trial& trial, const Tensors& actual, const Standard& standard,
                               Excuses most) const {
  Verdict verdict;
  for (size_t i = 0; i < trial.expected.size(); ++i) {
    // A class follows from the scores, and a tie between them may fall either way.
    if (source_.signature.classes && source_.signature.classes->label_output == i) continue;
    const Distance found = distance(trial, i, actual[i], standard, most);
    const double error = standard.error(found);
    if (error > standard.tolerance && has_changed_shape(trial, i, most)) {
      verdict.is_undecided = true;
      continue;
    }
    verdict.overall = std::max(verdict.overall, found.overall);
    if (error > verdict.error) std::tie(verdict.error, verdict.output) = std::pair(error, i);
  }
  return verdict;
}

Distance Judge::distance(const Trial& trial, size_t output, const Tensor& actual, const Standard& standard,
                         Excuses most) const {
  const Tensor& expected = trial.expected[output];
  if (shape_in_file(expected) != shape_in_file(actual)) return {kInfinity, kInfinity};
  const auto measure_with = [&](Excuses excuses) {
    const std::vector<float> allowed = allowance(trial, output, standard, excuses);
    return measure(expected, actual,
                   {.is_half = standard.is_half,
                    .is_joined = is_joined_from_parts(source_.graph.outputs()[output]),
                    .scale_of_zeros = kInheritedScale * first_scales_[output],
                    .allowance = allowed});
  };
  Distance found = measure_with(most);
  if (most == Excuses::half_rounding && has_excused_rounding(trial) && !is_in_doubt(trial, output))
    found.overall = measure_with(Excuses::near_ties).overall;
  return found;
}

bool Judge::is_unsteady(const Trial& trial, size_t output, const Standard& standard) const {
  const auto noise = noises_.find({&trial, Excuses::own_rounding});
  return noise != noises_.end() && noise->second.draws > 0 &&
         kAllowedMoves * farthest_of(noise->second.moves[output]) >
             standard.tolerance * typical_size(trial.expected[output]);
}

bool Judge::has_changed_shape(const Trial& trial, size_t output, Excuses most) const {
  return std::ranges::any_of(noises_, [&](const auto& entry) {
    const auto& [key, noise] = entry;
    return key.first == &trial && key.second <= most && noise.draws > 0 && noise.has_changed_shape[output];
  });
}

std::vector<float> Judge::allowance(const Trial& trial, size_t output, const Standard& standard, Excuses most) const {
  const Tensor& expected = trial.expected[output];
  std::vector<float> allowed;
  for (const auto& [key, noise] : noises_) {
    const Excuses kind = key.second;
    if (key.first != &trial || kind > most || noise.draws == 0 || expected.size() == 0) continue;
    const std::vector<float>& moves = noise.moves[output];
    // An element may have stayed in place by chance, so none is taken to be steadier than most. The lower quartile
    // is still rounding where many ties have tipped, or where most columns are far larger than one.
    float least = is_inexact(expected.dtype()) ? lower_quartile_of(moves) : 0;
    // A level that tips makes others tip, so any element may move as far as some element has.
    if (has_quantizers_) least = std::max(least, farthest_of(moves) / kAllowedMoves);
    const Tensor numbers = numbers_of(expected);
    allowed.resize(moves.size());
    for (size_t i = 0; i < moves.size(); ++i) {
      const float size = std::abs(numbers.data<float>()[i]);
      float move = kAllowedMoves * std::max(moves[i], least);
      // What is nothing but noise in single precision is larger noise in half precision.
      if (standard.is_half && kind == Excuses::own_rounding && size <= move) move *= kHalfRounding / kSingleRounding;
      allowed[i] = std::max(allowed[i], move);
    }
  }
  return allowed;
}

void Judge::draw_noise(const Trial& trial, Excuses excuses) {
  if (!jittered_.contains(excuses)) {
    Executor executor(jittered(source_.graph, jitter_for(excuses)));
    executor.limit_iterations(kMostTrialIterations);
    jittered_.emplace(excuses, std::move(executor));
  }
  Noise& noise = noises_[{&trial, excuses}];
  if (noise.draws++ == 0) {
    for (const Tensor& expected : trial.expected) noise.moves.emplace_back(numbers_of(expected).size());
    noise.has_changed_shape.resize(trial.expected.size());
  }

  // The source's graph is compared with itself, so that a difference between it and PyTorch is never an excuse.
  const auto run = [&](const Executor& executor, std::optional<int64_t> key) {
    const auto call = [&](Tensors inputs) {
      if (key) inputs.push_back(integer_tensor(DType::i64, {}, {*key}));
      return executor.run(inputs);
    };
    return trial.run(call, source_.signature.state_count);
  };
  Tensors moved;
  try {
    if (!steady_.contains(&trial))
      steady_[&trial] = trial.is_from_graph ? trial.expected : run(Executor(source_.graph), std::nullopt);
    moved = run(jittered_.at(excuses), noise.draws);
  } catch (const Error&) {
    return;  // The jitter has broken a guard, or moved an index out of range.
  }
  const Tensors& steady = steady_.at(&trial);
  for (size_t output = 0; output < trial.expected.size(); ++output) {
    if (shape_in_file(moved[output]) != shape_in_file(steady[output])) noise.has_changed_shape[output] = true;
    const Tensor before = numbers_of(steady[output]);
    const Tensor after = numbers_of(moved[output]);
    std::vector<float>& moves = noise.moves[output];
    if (shape_in_file(before) != shape_in_file(after) || before.size() != std::ssize(moves)) continue;
    for (size_t i = 0; i < moves.size(); ++i) {
      const float from = before.data<float>()[i];
      const float to = after.data<float>()[i];
      if (from == to || (std::isnan(from) && std::isnan(to))) continue;
      // At the edge of its domain the source has no steady value. Half precision must not take it there.
      const float beyond_domain = excuses == Excuses::own_rounding || !std::isfinite(from) ? kInfinity : 0;
      moves[i] = std::max(moves[i], std::isfinite(from - to) ? std::abs(from - to) : beyond_domain);
    }
  }
}

}  // namespace transom
