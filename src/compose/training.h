#pragma once

#include <unordered_map>

#include "ir/builder.h"
#include "ir/inputs.h"
#include "ir/program.h"

// What a reader does differently when a model is read for training. All of it may be called in any reading.
namespace transom::compose {

/// Collects a model's weights and the tensors that were asked for, and is the builder's `training()` while it lives.
/// Without a request it does nothing, and weights are constants.
class Training {
 public:
  Training(Builder& b, const std::optional<TrainingRequest>& request);
  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;
  ~Training() { b_.set_training(nullptr); }

  /// Null in an ordinary reading.
  const TrainingRequest* request() const { return request_ ? &*request_ : nullptr; }

  /// A weight that the model may train, or one that it only holds. The same name gives the same weight.
  Value weight(const std::string& name, const Tensor& tensor, bool is_trained);
  /// A tensor that the model names. Its users have to take the result.
  Value named(const std::string& name, Value value);
  /// Makes `value` what the weight holds after the step.
  void update(const std::string& name, Value value);
  /// Numbers in [0, 1) that are new in each step and at each call.
  Value uniform(const Shape& shape);

  /// Adds the named tensors and the updates to the outputs, and tells the program where they are.
  void finish(Values& outputs, Program& program);

  /// Off inside PyTorch's `no_grad`.
  bool records_gradients = true;

 private:
  friend Value latest(Builder& b, Value held);
  friend void update(Builder& b, Value before, Value after);

  /// The weight that a value is, or is an update of.
  std::optional<size_t> weight_behind(Value value) const;

  Builder& b_;
  std::optional<TrainingRequest> request_;
  std::vector<TrainedTensor> weights_;
  std::unordered_map<std::string, size_t> numbers_;
  std::map<size_t, Value> updates_;
  /// The weight of each value that was ever an update, by the value's id.
  std::unordered_map<size_t, size_t> updated_by_;
  std::map<std::string, Value> named_;
  int64_t draw_count_ = 0;
};

/// Whether a weight's name fits one of the patterns, in which `*` stands for any text.
bool matches_any(const std::vector<std::string>& patterns, std::string_view name);

/// Whether the model is read to take training steps.
bool is_training(const Builder& b);
/// Whether a model in training is read for evaluation, in which layers ignore their own training flags.
bool is_evaluating(const Builder& b);

/// x, as something that no gradient passes through. It goes to `carrier` instead, if that is given.
Value detach(Builder& b, Value x, Value carrier = {});

/// A bool tensor in which each element is false with the probability `ratio`.
Value dropout_mask(Builder& b, const Shape& shape, Value ratio, int64_t seed = Random::kNoSeed);
/// Zeros where the mask is false, and the rest scaled so that the expected value stays.
Value apply_dropout(Builder& b, Value x, Value mask, Value ratio);
/// Both, for a layer that is in training mode. In evaluation it is x.
Value dropout(Builder& b, Value x, double ratio);

// For formats that update a weight in place without saying so, as ONNX does with running statistics.

/// The weight that `held` is, with the updates so far. Any other value stands for itself.
Value latest(Builder& b, Value held);
/// If `before` is a weight or an update of one, that weight holds `after` when the step ends.
void update(Builder& b, Value before, Value after);

}  // namespace transom::compose
