#include "train/optimizer.h"

#include <algorithm>
#include <cmath>

#include "compose/losses.h"
#include "compose/training.h"
#include "tensor/cast.h"

namespace transom::train {
namespace {

using Kind = Optimizer::Kind;

const std::string kUpdates = "setting/updates";

std::string setting_slot(size_t optimizer, std::string_view name) {
  return fmt::format("setting/{}/{}", optimizer, name);
}

/// The update of one weight. A complex one is updated as two real ones, a part at a time.
class Update {
 public:
  /// `earlier` is the number of updates that the weight has had. With `was_read`, nothing changes unless that is true.
  Update(StageBuilder& stage, const Optimizer& optimizer, size_t number, std::string name, Value earlier,
         Value was_read)
      : stage_(stage),
        b_(stage.b),
        optimizer_(optimizer),
        number_(number),
        name_(std::move(name)),
        earlier_(earlier),
        was_read_(was_read) {}

  Value operator()(Value weight, Value gradient) {
    type_ = weight.type();
    const Value before = weight;
    if (optimizer_.kind > Kind::adamw) return if_read(b_.sub(weight, popart_step(weight, gradient)), before);
    if (optimizer_.weight_decay != 0 && optimizer_.kind == Optimizer::Kind::adamw) {
      weight = b_.mul(weight, setting("shrinkage"));
    } else if (optimizer_.weight_decay != 0) {
      gradient = b_.add(gradient, b_.mul(weight, setting("weight_decay")));
    }
    const Value direction = optimizer_.kind == Optimizer::Kind::sgd ? sgd(gradient) : adam(gradient);
    return if_read(b_.sub(weight, b_.mul(direction, narrowed(step_size()))), before);
  }

 private:
  Value exact_setting(std::string_view name) { return stage_.read(setting_slot(number_, name), {DType::f64, {}}); }
  Value narrowed(Value number) { return b_.cast(number, type_.dtype); }
  Value setting(std::string_view name) { return narrowed(exact_setting(name)); }
  Value if_read(Value changed, Value unchanged) {
    return was_read_ ? b_.select(was_read_, changed, unchanged) : changed;
  }

  /// The share of a running mean that its start at zero no longer takes up.
  Value bias(const std::string& state) {
    return b_.sub(1, b_.pow(exact_setting(state + "_bias"), b_.add(earlier_, 1)));
  }

  Value step_size() {
    const Value rate = exact_setting("learning_rate");
    return optimizer_.kind == Optimizer::Kind::sgd ? rate : b_.div(rate, bias("mean"));
  }

  std::string slot_of(const std::string& state) const { return fmt::format("{}{}/{}", kOptimizerState, state, name_); }
  Value held(const std::string& state) { return stage_.read(slot_of(state), type_); }
  Value keep(const std::string& state, Value value) {
    stage_.write(slot_of(state), if_read(value, held(state)));
    return value;
  }

  /// Adds a share of `news` to what is kept of a running sum, and returns that.
  Value accumulate(const std::string& state, Value news, Value share) {
    const Value kept = b_.mul(held(state), setting(state + "_kept"));
    return keep(state, b_.add(kept, b_.mul(news, share)));
  }

  Value sgd(Value gradient) {
    Value share = setting("velocity_share");
    if (optimizer_.momentum == 0) return optimizer_.dampen_first_step ? b_.mul(gradient, share) : gradient;
    if (!optimizer_.dampen_first_step) share = b_.select(b_.less(0, earlier_), share, 1);
    const Value velocity = accumulate("velocity", gradient, share);
    return optimizer_.nesterov ? b_.add(gradient, b_.mul(velocity, setting("velocity_kept"))) : velocity;
  }

  Value adam(Value gradient) {
    const Value mean = accumulate("mean", gradient, setting("mean_share"));
    const Value square = accumulate("square", b_.mul(gradient, gradient), setting("square_share"));
    const Value correction = narrowed(b_.div(1, b_.sqrt(bias("square"))));
    return b_.div(mean, b_.add(b_.mul(b_.sqrt(square), correction), setting("epsilon")));
  }

  Value adamax(Value gradient) {
    const Value mean = accumulate("mean", gradient, setting("mean_share"));
    const Value peak = keep("square", b_.max(b_.mul(held("square"), setting("square_kept")), b_.abs(gradient)));
    return b_.div(mean, b_.add(peak, setting("epsilon")));
  }

  /// Lamb's factor, which gives the step the norm of the weight.
  Value trust(Value weight, Value direction) {
    const auto norm = [&](Value x) { return b_.sqrt(compose::total(b_, b_.mul(x, x))); };
    const Value own = b_.min(norm(weight), setting("most_weight_norm"));
    const Value wanted = norm(direction);
    return b_.select(b_.logical_and(b_.less(0, own), b_.less(0, wanted)), b_.div(own, wanted), 1);
  }

  /// The direction of AdaGrad, RMSProp and AdaDelta, which all average with the same alpha.
  Value adaptive(Value gradient) {
    const auto averaged = [&](const std::string& state, Value before, Value news) {
      const Value kept = b_.mul(before, setting("square_kept"));
      return keep(state, b_.add(kept, b_.mul(news, setting("square_share"))));
    };
    const Kind kind = optimizer_.kind;
    const Value epsilon = setting("epsilon");
    const Value squared = b_.mul(gradient, gradient);
    const Value before =
        optimizer_.is_as_in_tensorflow ? b_.select(b_.less(0, earlier_), held("square"), 1) : held("square");
    Value square =
        kind == Kind::adagrad ? keep("square", b_.add(before, squared)) : averaged("square", before, squared);
    if (kind == Kind::adadelta) {
      const Value step = b_.mul(gradient, b_.sqrt(b_.div(b_.add(held("mean"), epsilon), b_.add(square, epsilon))));
      averaged("mean", held("mean"), b_.mul(step, step));
      return step;
    }
    if (kind == Kind::centered_rmsprop) {
      const Value mean = averaged("mean", held("mean"), gradient);
      square = b_.max(b_.sub(square, b_.mul(mean, mean)), 0);
    }
    return b_.div(gradient,
                  optimizer_.is_as_in_tensorflow ? b_.sqrt(b_.add(square, epsilon)) : b_.add(b_.sqrt(square), epsilon));
  }

  Value popart_step(Value weight, Value gradient) {
    const Value decay = b_.mul(weight, setting("weight_decay"));
    const auto with_decay = [&](Value step) { return optimizer_.decouples_decay ? b_.add(step, decay) : step; };
    const Value rate = setting("learning_rate");
    if (!optimizer_.decouples_decay) gradient = b_.add(gradient, decay);
    if (optimizer_.kind <= Kind::lamb) {
      const Value biased = optimizer_.kind == Kind::lamb ? adam(gradient) : adamax(gradient);
      const Value direction = with_decay(b_.div(biased, narrowed(bias("mean"))));
      return b_.mul(direction, optimizer_.kind == Kind::lamb ? b_.mul(rate, trust(weight, direction)) : rate);
    }
    const Value direction = adaptive(gradient);
    if (optimizer_.momentum == 0) return b_.mul(with_decay(direction), rate);
    if (optimizer_.is_as_in_tensorflow) return with_decay(accumulate("velocity", direction, rate));
    return b_.mul(with_decay(accumulate("velocity", direction, b_.scalar(type_.dtype, 1))), rate);
  }

  StageBuilder& stage_;
  Builder& b_;
  const Optimizer& optimizer_;
  size_t number_;
  std::string name_;
  Value earlier_;
  Value was_read_;
  Type type_;
};

/// The number of updates that a weight has had. Only those that it has missed are stored with it.
Value count_updates(StageBuilder& stage, const Descent& descent) {
  Builder& b = stage.b;
  const Value all = stage.read(kUpdates, {DType::f64, {}});
  if (!descent.was_read) return all;
  const Value skipped = stage.read(kSkippedUpdates + descent.name, all.type());
  stage.write(kSkippedUpdates + descent.name, b.select(descent.was_read, skipped, b.add(skipped, 1)));
  return b.sub(all, skipped);
}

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

std::map<std::string_view, double> settings_of(const Optimizer& o) {
  return {
      {"learning_rate", o.learning_rate},
      {"weight_decay", o.weight_decay},
      {"shrinkage", 1 - o.learning_rate * o.weight_decay},
      {"velocity_kept", o.momentum},
      {"velocity_share", 1 - o.dampening},
      {"mean_kept", o.beta1},
      {"mean_share", 1 - o.beta1},
      {"square_kept", o.beta2},
      {"square_share", 1 - o.beta2},
      {"mean_bias", o.bias_correction ? o.beta1 : 0},
      {"square_bias", o.bias_correction ? o.beta2 : 0},
      {"epsilon", o.epsilon},
      {"most_weight_norm", o.most_weight_norm},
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
    const Value earlier = count_updates(stage, descent);
    const auto update = [&](const std::string& name, Value weight, Value gradient) {
      if (const std::optional<double> limit = options.clip_value)
        gradient = b.build(Activation{ActivationFn::clamp, -*limit, *limit}, {gradient});
      return Update(stage, options.optimizers[number], number, name, earlier, descent.was_read)(weight, gradient);
    };
    const auto& [name, weight, gradient, was_read] = descent;
    Value updated = update(name, b.real(weight), b.real(gradient));
    if (is_complex(weight.dtype()))
      updated = b.complex(updated, update(name + "/imag", b.imag(weight), b.imag(gradient)));
    stage.write(kWeight + name, updated);
  }
}

Slots settings_for(const std::vector<Optimizer>& optimizers, int64_t updates) {
  Slots slots{{kUpdates, tensor_of(DType::f64, {}, {static_cast<double>(updates)})}};
  for (size_t number = 0; number < optimizers.size(); ++number) {
    for (const auto& [name, value] : settings_of(optimizers[number]))
      slots[setting_slot(number, name)] = tensor_of(DType::f64, {}, {value});
  }
  return slots;
}

void expect_valid(const Optimizer& o) {
  const std::pair<std::string_view, double> amounts[] = {{"learning rate", o.learning_rate},
                                                         {"weight decay", o.weight_decay},
                                                         {"momentum", o.momentum},
                                                         {"dampening", o.dampening},
                                                         {"epsilon", o.epsilon},
                                                         {"limit on a weight's norm", o.most_weight_norm}};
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
    check((o.momentum == 0 || o.kind >= Kind::adagrad) && o.dampening == 0 && !o.dampen_first_step && !o.nesterov,
          "Adam has no momentum or dampening");
  }
  check(!o.decouples_decay || o.kind > Kind::adamw, "to decouple Adam's weight decay, use AdamW");
  check(!o.is_as_in_tensorflow || o.kind == Kind::rmsprop || o.kind == Kind::centered_rmsprop,
        "only RMSProp has a variant of TensorFlow's");
}

bool keep_same_state(const Optimizer& a, const Optimizer& b) {
  const auto family = [](Kind kind) { return kind == Kind::adamw || kind == Kind::lamb ? Kind::adam : kind; };
  return a.weights == b.weights && family(a.kind) == family(b.kind) && (a.momentum == 0) == (b.momentum == 0);
}

bool build_same_updates(const Optimizer& a, const Optimizer& b) {
  return keep_same_state(a, b) && a.kind == b.kind && a.nesterov == b.nesterov &&
         a.decouples_decay == b.decouples_decay && a.is_as_in_tensorflow == b.is_as_in_tensorflow &&
         a.dampen_first_step == b.dampen_first_step && (a.weight_decay == 0) == (b.weight_decay == 0);
}

}  // namespace transom::train
