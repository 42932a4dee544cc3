#pragma once

#include <map>

#include "runtime/executor.h"
#include "verify/measure.h"
#include "verify/trial.h"

namespace transom {

/// How far some results are from a trial's.
struct Verdict {
  /// Of the worst output.
  double error = 0;
  size_t output = 0;
  /// The largest `Distance::overall` among the outputs.
  double overall = 0;
  /// Whether the size of an output differs only because a decision was nearly tied, so that it could not be compared.
  bool is_undecided = false;
};

/// Measures results against those of trials, and tells the differences that count from those that any two right
/// programs may have.
class Judge {
 public:
  /// The differences that do not count. Each takes in the ones before it.
  enum class Excuses : uint8_t {
    /// What the source's own rounding could cause, and the order of exact ties in a sort.
    own_rounding,
    /// Decisions that are tied within half precision's limit, and all that follows from them.
    near_ties,
    /// What rounding each op to float16 could cause, if nothing overflowed or vanished. Trained models magnify that
    /// in a few places, so it excuses single elements. It only excuses a whole result whose scale is in doubt: in an
    /// extreme trial, or if it has but a few elements.
    half_rounding,
  };

  /// `source` and `trials` have to outlive this.
  Judge(const Program& source, const std::vector<Trial>& trials);

  /// Excuses take further runs of the source, so they are only looked for while the error is above the tolerance.
  Verdict judge(const Trial& trial, const Tensors& actual, const Standard& standard, Excuses excuses);

  /// Whether `half_rounding` has been needed for the trial.
  bool has_excused_rounding(const Trial& trial) const { return noises_.contains({&trial, Excuses::half_rounding}); }

 private:
  /// How far the source's outputs have moved in runs with jitter.
  struct Noise {
    /// For each element of each output, the most that it has moved.
    std::vector<std::vector<float>> moves;
    std::vector<bool> has_changed_shape;
    int draws = 0;
  };

  Verdict measure_outputs(const Trial& trial, const Tensors& actual, const Standard& standard, Excuses most) const;
  Distance distance(const Trial& trial, size_t output, const Tensor& actual, const Standard& standard,
                    Excuses most) const;
  std::vector<float> allowance(const Trial& trial, size_t output, const Standard& standard, Excuses most) const;
  /// Whether the source's own rounding has been seen to move the output beyond the limit.
  bool is_unsteady(const Trial& trial, size_t output, const Standard& standard) const;
  bool has_changed_shape(const Trial& trial, size_t output, Excuses most) const;
  void draw_noise(const Trial& trial, Excuses excuses);

  const Program& source_;
  bool has_decisions_;
  bool has_quantizers_;
  /// The typical size of each output in the first trial.
  std::vector<double> first_scales_;
  std::map<Excuses, Executor> jittered_;
  /// The outputs of the source's graph without jitter.
  std::map<const Trial*, Tensors> steady_;
  std::map<std::pair<const Trial*, Excuses>, Noise> noises_;
};

/// The shape as a file would give it: complex numbers as pairs, and a scalar as a vector.
Ints shape_in_file(const Tensor& tensor);

}  // namespace transom
