#include "train/optimizer.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "compose/losses.h"
#include "compose/training.h"

namespace transom::train {
namespace {

std::string setting_slot(size_t optimizer, std::string_view name) {
  return fmt::format("setting/{}/{}", optimizer, name);
}

/// The update of one weight. A complex one is updated as two real ones, a part at a time.
class Update {
 public:
  Update(StageBuilder& stage, const Optimizer& optimizer, size_t number, std::string name)
      : stage_(stage), b_(stage.b), optimizer_(optimizer), number_(number), name_(std::move(name)) {}

  Value operator()(Value weight, Value gradient) {
    type_ = weight.type();
    if (optimizer_.weight_decay != 0 && optimizer_.kind == Optimizer::Kind::adamw) {
      weight = b_.mul(weight, setting("shrinkage"));
    } else if (optimizer_.weight_decay != 0) {
      gradient = b_.add(gradient, b_.mul(weight, setting("weight_decay")));
    }
    const Value direction = optimizer_.kind == Optimizer::Kind::sgd ? sgd(gradient) : adam(gradient);
    return b_.sub(weight, b_.mul(direction, setting("step_size")));
  }

 private:
  Value setting(std::string_view name) {
    return b_.cast(stage_.read(setting_slot(number_, name), {DType::f64, {}}), type_.dtype);
  }

  /// Adds a share of `news` to what is kept of a running sum, and returns that.
  Value accumulate(const std::string& state, Value news) {
    const std::string slot = fmt::format("{}{}/{}", kOptimizerState, state, name_);
    const Value kept = b_.mul(stage_.read(slot, type_), setting(state + "_kept"));
    const Value sum = b_.add(kept, b_.mul(news, setting(state + "_share")));
    stage_.write(slot, sum);
    return sum;
  }

  Value sgd(Value gradient) {
    if (optimizer_.momentum == 0)
      return optimizer_.dampen_first_step ? b_.mul(gradient, setting("velocity_share")) : gradient;
    const Value velocity = accumulate("velocity", gradient);
    return optimizer_.nesterov ? b_.add(gradient, b_.mul(velocity, setting("velocity_kept"))) : velocity;
  }

  Value adam(Value gradient) {
    const Value mean = accumulate("mean", gradient);
    const Value square = accumulate("square", b_.mul(gradient, gradient));
    return b_.div(mean, b_.add(b_.mul(b_.sqrt(square), setting("root_correction")), setting("epsilon")));
  }

  StageBuilder& stage_;
  Builder& b_;
  const Optimizer& optimizer_;
  size_t number_;
  std::string name_;
  Type type_;
};

void clip_norm(Builder& b, std::vector<Descent>& descents, double limit) {
  constexpr double kAgainstZero = 1e-6;
  Value squares = b.scalar(DType::f64, 0);
  for (const Descent& descent : descents) {
    const Value own = compose::total(b, b.real(b.mul(descent.gradient, b.conj(descent.gradient))));
    squares = b.add(squares, b.cast(own, DType::f64));
  }
  const Value factor = b.min(b.div(limit, b.add(b.sqrt(squares), kAgainstZero)), 1);
  for (Descent& descent : descents)
    descent.gradient = b.mul(descent.gradient, b.cast(factor, descent.gradient.dtype()));
}

std::map<std::string_view, double> settings_of(const Optimizer& o, int64_t updates) {
  const auto bias = [&](double beta) { return o.bias_correction ? 1 - std::pow(beta, updates + 1) : 1; };
  return {
      {"step_size", o.kind == Optimizer::Kind::sgd ? o.learning_rate : o.learning_rate / bias(o.beta1)},
      {"weight_decay", o.weight_decay},
      {"shrinkage", 1 - o.learning_rate * o.weight_decay},
      {"velocity_kept", o.momentum},
      {"velocity_share", updates > 0 || o.dampen_first_step ? 1 - o.dampening : 1},
      {"mean_kept", o.beta1},
      {"mean_share", 1 - o.beta1},
      {"square_kept", o.beta2},
      {"square_share", 1 - o.beta2},
      {"root_correction", 1 / std::sqrt(bias(o.beta2))},
      {"epsilon", o.epsilon},
  };
}

}  // namespace

size_t optimizer_for(const std::vector<Optimizer>& optimizers, const std::string& weight) {
  const auto fits = [&](const Optimizer& optimizer) { return compose::matches_any({optimizer.weights}, weight); };
  const size_t number = std::ranges::find_if(optimizers, fits) - optimizers.begin();
  check(number < optimizers.size(), "the weight \"{}\" has no optimizer; give one for \"*\", or freeze it", weight);
  return number;
}

void build_updates(StageBuilder& stage, const TrainingOptions& options, std::vector<Descent> descents) {
  Builder& b = stage.b;
  if (options.clip_norm) clip_norm(b, descents, *options.clip_norm);
  for (const Descent& descent : descents) {
    const size_t number = optimizer_for(options.optimizers, descent.name);
    const auto update = [&](const std::string& name, Value weight, Value gradient) {
      if (const std::optional<double> limit = options.clip_value)
        gradient = b.build(Activation{ActivationFn::clamp, -*limit, *limit}, {gradient});
      return Update(stage, options.optimizers[number], number, name)(weight, gradient);
    };
    const auto& [name, weight, gradient] = descent;
    Value updated = update(name, b.real(weight), b.real(gradient));
    if (is_complex(weight.dtype()))
      updated = b.complex(updated, update(name + "/imag", b.imag(weight), b.imag(gradient)));
    stage.write(kWeight + name, updated);
  }
}

Slots settings_for(const std::vector<Optimizer>& optimizers, int64_t updates) {
  Slots slots;
  for (size_t number = 0; number < optimizers.size(); ++number) {
    for (const auto& [name, value] : settings_of(optimizers[number], updates))
      slots[setting_slot(number, name)] = tensor_of(DType::f64, {}, {value});
  }
  return slots;
}

void expect_valid(const Optimizer& o) {
  const std::pair<std::string_view, double> amounts[] = {{"learning rate", o.learning_rate},
                                                         {"weight decay", o.weight_decay},
                                                         {"momentum", o.momentum},
                                                         {"dampening", o.dampening},
                                                         {"epsilon", o.epsilon}};
  for (const auto& [name, amount] : amounts)
    check(std::isfinite(amount) && amount >= 0, "the {} must be finite and not negative, but is {}", name, amount);
  for (const double beta : {o.beta1, o.beta2})
    check(beta >= 0 && beta < 1, "a beta must lie in [0, 1), but is {}", beta);
  check(!o.nesterov || (o.momentum > 0 && o.dampening == 0), "Nesterov's method needs momentum, and no dampening");
  const Optimizer usual;
  if (o.kind == Optimizer::Kind::sgd) {
    check(o.beta1 == usual.beta1 && o.beta2 == usual.beta2 && o.epsilon == usual.epsilon && o.bias_correction,
          "SGD has no betas, epsilon or bias correction");
  } else {
    check(o.momentum == 0 && o.dampening == 0 && !o.dampen_first_step, "Adam has no momentum or dampening");
  }
}

bool keep_same_state(const Optimizer& a, const Optimizer& b) {
  return a.weights == b.weights && (a.kind == Optimizer::Kind::sgd) == (b.kind == Optimizer::Kind::sgd) &&
         (a.momentum == 0) == (b.momentum == 0);
}

bool build_same_updates(const Optimizer& a, const Optimizer& b) {
  return keep_same_state(a, b) && a.kind == b.kind && a.nesterov == b.nesterov &&
         a.dampen_first_step == b.dampen_first_step && (a.weight_decay == 0) == (b.weight_decay == 0);
}

}  // namespace transom::train
