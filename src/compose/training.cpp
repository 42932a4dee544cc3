#include "compose/training.h"

#include <algorithm>

#include "compose/random.h"
#include "ir/ops/training.h"
#include "support/text.h"

namespace transom::compose {

Training::Training(Builder& b, const std::optional<TrainingRequest>& request) : b_(b), request_(request) {
  if (request_) b_.set_training(this);
}

Value Training::weight(const std::string& name, const Tensor& tensor, bool is_trained) {
  if (!request_) return b_.constant(tensor);
  const auto [entry, is_new] = numbers_.try_emplace(name, weights_.size());
  if (is_new) weights_.push_back({name, tensor, is_trained && is_inexact(tensor.dtype())});
  const Tensor& first = weights_[entry->second].value;
  check(is_new || (first.shape() == tensor.shape() && bytes_of(first) == bytes_of(tensor)),
        "two weights are called \"{}\"", name);
  return b_.build(Variable{static_cast<int64_t>(entry->second), tensor.dtype(), Shape::of(tensor.shape())}, {});
}

Value Training::named(const std::string& name, Value value) {
  if (!request_ || !request_->tensors.contains(name) || !b_.is_at_top_level()) return value;
  if (request_->gradients.contains(name) && is_inexact(value.dtype()))
    value = b_.build(Watch{static_cast<int64_t>(b_.next_value_id())}, {value});
  return named_[name] = value;
}

void Training::update(const std::string& name, Value value) {
  if (!is_training(b_)) return;
  check(b_.is_at_top_level(), "the weight \"{}\" is updated inside a branch or a loop, which cannot be trained", name);
  const size_t number = numbers_.at(name);
  const Type type = Type::of(weights_[number].value);
  updates_[number] = b_.reshape(b_.cast(value, type.dtype), type.shape);
  updated_by_[value.id()] = number;
}

Value Training::uniform(const Shape& shape) {
  // Each round of a loop would draw the same numbers.
  check(b_.is_at_top_level(), "random numbers cannot be drawn inside a branch or a loop");
  return b_.build(Uniform{shape, draw_count_++}, {b_.build(Variable{Variable::kRandomKey, DType::i64, {}}, {})});
}

void Training::finish(Values& outputs, Program& program) {
  for (const auto& [name, value] : named_) {
    program.named_tensors[name] = outputs.size();
    outputs.push_back(value);
  }
  for (const auto& [number, value] : updates_) {
    weights_[number].update = outputs.size();
    outputs.push_back(value);
  }
  program.weights = std::move(weights_);
}

std::optional<size_t> Training::weight_behind(Value value) const {
  for (;; value = value.node().inputs[0]) {
    if (const auto found = updated_by_.find(value.id()); found != updated_by_.end()) return found->second;
    if (const auto* variable = value.produced_by<Variable>()) return variable->number;
    if (!value.produced_by<Detach>() && !value.produced_by<Watch>() && !value.produced_by<Reshape>())
      return std::nullopt;
  }
}

bool matches_any(const std::vector<std::string>& patterns, std::string_view name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    const std::vector<std::string_view> parts = split(pattern, "*");
    if (parts.size() <= 1) return name == pattern;
    if (!name.starts_with(parts[0])) return false;
    std::string_view rest = name.substr(parts[0].size());
    for (size_t i = 1; i + 1 < parts.size(); ++i) {
      const size_t found = rest.find(parts[i]);
      if (found == std::string_view::npos) return false;
      rest.remove_prefix(found + parts[i].size());
    }
    return rest.ends_with(parts.back());
  });
}

bool is_training(const Builder& b) { return b.training() != nullptr && !b.training()->request()->evaluates; }

bool is_evaluating(const Builder& b) { return b.training() != nullptr && b.training()->request()->evaluates; }

Value detach(Builder& b, Value x, Value carrier) {
  if (!is_training(b) || !is_inexact(x.dtype())) return x;
  if (carrier) return b.build(Detach{}, {x, carrier});
  // A reader may need a constant's numbers, and it has no gradient anyway.
  return constant_of(x) != nullptr ? x : b.build(Detach{}, {x});
}

Value dropout_mask(Builder& b, const Shape& shape, Value ratio, int64_t seed) {
  const double known = scalar_of(ratio).value_or(0);
  check(known >= 0 && known <= 1, "the probability of dropout is {}", known);
  // A checkpoint resumes with these very masks. Elsewhere the mask is PyTorch's Bernoulli draw, for verification.
  if (is_training(b)) return b.less_equal(b.cast(ratio, DType::f32), b.training()->uniform(shape));
  return Draws(b, seed).bernoulli(shape, b.cast(b.sub(1, ratio), DType::f32));
}

Value apply_dropout(Builder& b, Value x, Value mask, Value ratio) {
  const Value kept = b.sub(1, detach(b, ratio));
  return b.mul(x, b.select(mask, b.cast(b.div(1, kept), x.dtype()), 0));
}

Value dropout(Builder& b, Value x, double ratio) {
  if (ratio == 0 || is_evaluating(b)) return x;
  const Value share = b.scalar(DType::f64, ratio);
  return apply_dropout(b, x, dropout_mask(b, x.shape(), share), share);
}

Value latest(Builder& b, Value held) {
  const Training* training = b.training();
  const std::optional<size_t> number = training != nullptr ? training->weight_behind(held) : std::nullopt;
  return number && training->updates_.contains(*number) ? b.reshape(training->updates_.at(*number), held.shape())
                                                        : held;
}

void update(Builder& b, Value before, Value after) {
  Training* training = b.training();
  const std::optional<size_t> number = training != nullptr ? training->weight_behind(before) : std::nullopt;
  if (!number) return;
  training->weights_[*number].is_trained = false;
  training->update(training->weights_[*number].name, after);
}

}  // namespace transom::compose
