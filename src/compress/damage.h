#pragma once

#include "compress/layers.h"

namespace transom::compression {

/// Holds changed forms of a function to its own results on some samples, each output in its own terms.
class DamageMeter {
 public:
  /// `max_error` is the limit for all outputs, in place of the usual ones.
  DamageMeter(const Program& original, std::vector<Tensors> samples, std::optional<double> max_error);

  /// Caches, which only the model itself reads, are left out.
  std::vector<Deviation::Output> measure(const Graph& changed) const;

 private:
  enum class Kind : uint8_t { numbers, scores, logits, probabilities };
  struct Output {
    size_t position;
    Kind kind;
    bool is_joined;
    Deviation::Output blank;
  };

  static Kind kind_of(const Program& program, size_t position);

  std::vector<Tensors> samples_;
  std::vector<Output> outputs_;
  /// By sample, and then like `outputs_`.
  std::vector<Tensors> expected_;
};

/// How much of its limit an output's error takes, in a form in which independent errors add up.
double share_of_limit(const Deviation::Output& output);

}  // namespace transom::compression
