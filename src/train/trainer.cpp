#include "train/trainer.h"

#include <algorithm>

#include "reference/kernels/elementwise.h"
#include "runtime/feed.h"
#include "tensor/cast.h"
#include "train/optimizer.h"
#include "train/ranks.h"
#include "train/stages.h"

namespace transom::train {
namespace {

/// A model that is read for each shape may meet any number of them.
constexpr size_t kMostPlans = 64;

void expect_valid(const std::vector<Optimizer>& optimizers, const TrainingOptions& options, const Program& program) {
  check(options.loss || (optimizers.empty() && options.gradients.empty()), "there are no gradients without a loss");
  for (const Optimizer& optimizer : optimizers) {
    train::expect_valid(optimizer);
    expect_used({optimizer.weights}, program);
  }
  for (const TrainedTensor& weight : program.weights) {
    if (weight.is_trained && !optimizers.empty()) optimizer_for(optimizers, weight.name);
  }
}

bool takes_target(const TrainingOptions& options) { return options.loss && options.loss->kind != Loss::Kind::identity; }

/// Differs from step to step and from rank to rank, and follows from what a checkpoint holds.
Tensor random_key(const Snapshot& now) {
  const uint64_t key = now.seed * 0xD1342543DE82EF95 + static_cast<uint64_t>(now.draws) * 0xF1357AEA2E62A9C5 +
                       static_cast<uint64_t>(ranks::own()) * 0xDA942042E4DD58B5;
  return integer_tensor(DType::i64, {}, {static_cast<int64_t>(key)});
}

StepResult result_in(const Slots& results, const std::vector<std::string>& outputs,
                     const std::vector<std::string>& gradients) {
  StepResult result;
  if (results.contains(kLoss)) result.loss = to_double(results.at(kLoss));
  for (const std::string& name : outputs) result.outputs.emplace_back(name, results.at(kOutput + name));
  for (const std::string& name : gradients) result.gradients.emplace_back(name, results.at(kGradient + name));
  return result;
}

void keep(Slots& kept, const Slots& results, std::string_view prefix) {
  for (const auto& [slot, tensor] : slots_under(results, prefix)) kept[slot] = tensor;
}

/// Whether the slot adds up over the steps between two updates.
bool is_summed(std::string_view slot) { return slot.starts_with(kGradientSum) || slot.starts_with(kReads); }

void erase_sums(Slots& slots) {
  std::erase_if(slots, [](const auto& slot) { return is_summed(slot.first); });
}

std::map<std::string, Type> types_of(const Slots& slots) {
  std::map<std::string, Type> types;
  for (const auto& [slot, tensor] : slots) types.emplace(slot, Type::of(tensor));
  return types;
}

/// Fails unless the checkpoint has each of the `wanted` slots under a prefix, and no others.
void expect_slots(const Slots& saved, const std::map<std::string, Type>& wanted, std::string_view prefix,
                  std::string_view other) {
  for (const auto& [slot, type] : wanted) {
    if (slot.starts_with(kSkippedUpdates) && !saved.contains(slot)) continue;  // None have been.
    check(!slot.starts_with(prefix) || (saved.contains(slot) && Type::of(saved.at(slot)) == type),
          "the checkpoint is of another {}: it has no \"{}\" of {}", other, slot, type);
  }
  for (const auto& entry : slots_under(saved, prefix))
    check(wanted.contains(entry.first), "the checkpoint is of another {}: it has \"{}\"", other, entry.first);
}

}  // namespace

Trainer::Trainer(ModelReader trained, ModelReader evaluated, TrainingOptions options)
    : trained_(std::move(trained)), evaluated_(std::move(evaluated)), options_(std::move(options)) {
  check(options_.accumulation > 0, "accumulation must be at least 1, but is {}", options_.accumulation);
  for (const std::optional<double> limit : {options_.clip_norm, options_.clip_value})
    check(limit.value_or(1) > 0, "a limit on gradients must be positive, but is {}", limit.value_or(1));
  for (auto& sample : options_.samples) sample.second = copy_of(sample.second);
  program_ = std::make_shared<Program>(read_for_training(trained_, options_, options_.samples));
  expect_valid(options_.optimizers, options_, *program_);
  if (!options_.optimizers.empty() && std::ranges::none_of(program_->weights, &TrainedTensor::is_trained))
    program_->warnings.emplace_back("The model has no weight to train.");

  now_.seed = options_.seed;
  for (const TrainedTensor& weight : program_->weights)
    now_.slots[kWeight + weight.name] = copy_of(cast(weight.value, held_type(weight).dtype));
  // What cannot be trained is refused now, and not at the first step.
  plan_for(Purpose::training, {options_.samples});
  ranks::share_first(now_.slots);
}

bool Trainer::updates_apart() const { return options_.accumulation > 1 || ranks::count() > 1; }

const Trainer::Plan& Trainer::plan_for(Purpose purpose, const Batch& batch) {
  const bool trains = purpose == Purpose::training;
  const bool has_loss = trains || batch.target || !takes_target(options_);
  const bool has_probabilities = options_.loss && options_.loss->kind == Loss::Kind::cross_entropy && batch.target &&
                                 is_float(batch.target->dtype());
  const bool reads_again = (trains ? trained_ : evaluated_).follows_samples;
  std::string key = fmt::format("{} {} {}", trains, has_loss, has_probabilities);
  for (const auto& [name, tensor] : reads_again ? batch.inputs : NamedTensors())
    key += fmt::format(" {}: {}", name, Type::of(tensor));
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  expect_unchanged_files();

  const NamedTensors& samples = reads_again ? batch.inputs : options_.samples;
  std::shared_ptr<const Program> program = program_;
  if (!trains) {
    program = std::make_shared<Program>(read_for_evaluation(evaluated_, *program_, requests_of(options_), samples));
  } else if (reads_again && !batch.inputs.empty()) {
    program = std::make_shared<Program>(read_for_training(trained_, options_, samples));
  }
  TrainingOptions options = options_;
  if (!has_loss) options.loss.reset();
  SlotGraph stage = trains ? build_step(*program, options, has_probabilities, !updates_apart())
                           : build_evaluation(*program, options, has_probabilities);
  if (plans_.size() == kMostPlans) plans_.clear();
  return plans_.emplace(key, Plan{program, std::move(stage)}).first->second;
}

Slots Trainer::run(const Plan& plan, const Batch& batch, Slots given) const {
  const std::vector<std::string>& names = plan.program->signature.inputs;
  const std::vector<std::optional<Tensor>> inputs = arrange(*plan.program, batch.inputs);
  for (size_t i = 0; i < names.size(); ++i) {
    const std::optional<Tensor>& input = inputs[i];
    if (!input) fail("the input \"{}\" ({}) is missing", names[i], plan.program->graph.inputs()[i].type());
    given[kInput + names[i]] = *input;
  }
  const auto target = plan.stage.input_types().find(kTarget);
  if (target == plan.stage.input_types().end()) {
    check(!batch.target, "a target is given, but there is no loss that takes one");
  } else {
    if (!batch.target) fail("the loss needs a target, of {}", target->second);
    given[kTarget] = with_context([] { return "the target"; }, [&] { return conform(*batch.target, target->second); });
  }
  given[kRandomKey] = random_key(now_);
  expect_unchanged_files();
  Slots results = plan.stage.run(given, now_.slots);
  expect_unchanged_files();
  return results;
}

void Trainer::expect_unchanged_files() const {
  trained_.expect_unchanged();
  evaluated_.expect_unchanged();
}

StepResult Trainer::step(const Batch& batch) {
  const std::scoped_lock lock(mutex_);
  const Slots results = run(plan_for(Purpose::training, batch), batch, settings_for(options_.optimizers, now_.updates));
  StepResult result = result_in(results, options_.outputs, options_.gradients);
  Snapshot next = now_;
  if (updates_apart()) {
    update_apart(next, results);
  } else {
    keep(next.slots, results, kWeight);
    keep(next.slots, results, kOptimizerState);
    ++next.updates;
  }
  ++next.steps;
  ++next.draws;
  now_ = std::move(next);
  return result;
}

/// Every step is averaged, and not only each update, so that all ranks are always in the same state.
void Trainer::update_apart(Snapshot& next, Slots results) {
  const double terms = results.contains(kLossTerms) ? to_double(results.at(kLossTerms)) : 1;
  std::erase_if(results, [](const auto& slot) { return !slot.first.starts_with(kWeight) && !is_summed(slot.first); });
  ranks::average(results, terms);
  keep(next.slots, results, kWeight);
  for (const auto& [slot, gradient] : results) {
    if (!is_summed(slot)) continue;
    const auto [entry, is_first] = next.slots.emplace(slot, gradient);
    if (is_first) continue;
    Tensor sum(gradient.dtype(), gradient.shape());
    kernels::binary(BinaryFn::add, entry->second, gradient, sum);
    entry->second = sum;
  }
  if (++next.pending < options_.accumulation) return;

  std::string key;
  for (const auto& entry : next.slots) key += is_summed(entry.first) ? entry.first : "";
  if (!updates_.contains(key)) updates_.emplace(key, build_update(next.slots, options_));
  keep(next.slots, updates_.at(key).run(settings_for(options_.optimizers, next.updates), next.slots), "");
  erase_sums(next.slots);
  next.pending = 0;
  ++next.updates;
}

StepResult Trainer::evaluate(const Batch& batch) {
  const std::scoped_lock lock(mutex_);
  const Plan& plan = plan_for(Purpose::evaluation, batch);
  std::vector<std::string> names = plan.program->signature.outputs;
  for (const std::string& name : options_.outputs) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return result_in(run(plan, batch, {}), names, {});
}

NamedTensors Trainer::weights() const {
  const std::scoped_lock lock(mutex_);
  NamedTensors weights;
  for (const TrainedTensor& weight : program_->weights)
    weights.emplace_back(weight.name, cast(now_.slots.at(kWeight + weight.name), weight.value.dtype()));
  return weights;
}

void Trainer::set_weights(const NamedTensors& weights) {
  const std::scoped_lock lock(mutex_);
  Slots changed;
  for (const auto& [name, tensor] : weights) {
    check(now_.slots.contains(kWeight + name), "the model has no weight \"{}\"", name);
    const Type type = Type::of(now_.slots.at(kWeight + name));
    check(Shape::of(tensor.shape()) == type.shape && kind_of(tensor.dtype()) <= kind_of(type.dtype),
          "the weight \"{}\" is {}, and cannot take {}", name, type, Type::of(tensor));
    changed[kWeight + name] = copy_of(cast(tensor, type.dtype));
  }
  keep(now_.slots, changed, kWeight);
}

std::vector<Optimizer> Trainer::optimizers() const {
  const std::scoped_lock lock(mutex_);
  return options_.optimizers;
}

void Trainer::set_optimizers(const std::vector<Optimizer>& optimizers) {
  const std::scoped_lock lock(mutex_);
  expect_valid(optimizers, options_, *program_);
  if (!std::ranges::equal(optimizers, options_.optimizers, keep_same_state)) {
    erase_under(now_.slots, kOptimizerState);
    now_.updates = 0;
  }
  if (!std::ranges::equal(optimizers, options_.optimizers, build_same_updates)) {
    plans_.clear();
    updates_.clear();
  }
  if (optimizers.empty()) erase_sums(now_.slots);
  options_.optimizers = optimizers;
}

NamedTensors Trainer::optimizer_state() const {
  const std::scoped_lock lock(mutex_);
  NamedTensors state{{"updates", integer_tensor(DType::i64, {}, {now_.updates})}};
  for (const auto& [slot, tensor] : slots_under(now_.slots, kOptimizerState))
    state.emplace_back(slot.substr(kOptimizerState.size()), copy_of(tensor));
  return state;
}

void Trainer::set_optimizer_state(const NamedTensors& state) {
  const std::scoped_lock lock(mutex_);
  Snapshot next = now_;
  for (const auto& [name, tensor] : state) {
    if (name == "updates") {
      check(tensor.size() == 1 && to_ints(tensor)[0] >= 0, "the updates are one number, which is not negative");
      next.updates = to_ints(tensor)[0];
      continue;
    }
    const auto weight = now_.slots.find(kWeight + name.substr(name.find('/') + 1));
    check(weight != now_.slots.end() && weight->second.shape() == tensor.shape(), "\"{}\" fits no weight", name);
    next.slots[kOptimizerState + name] = copy_of(cast(tensor, weight->second.dtype()));
  }
  now_ = std::move(next);
}

uint64_t Trainer::seed() const {
  const std::scoped_lock lock(mutex_);
  return now_.seed;
}

void Trainer::set_seed(uint64_t seed) {
  const std::scoped_lock lock(mutex_);
  now_.seed = seed;
  now_.draws = 0;
}

int64_t Trainer::steps() const {
  const std::scoped_lock lock(mutex_);
  return now_.steps;
}

Program Trainer::trained_program(InputRequests requests, const NamedTensors& samples) const {
  const std::scoped_lock lock(mutex_);
  expect_unchanged_files();
  // What a conversion does not say of an input stays as the session has it.
  const std::vector<InputSpec> own = in_order_of(program_->signature.inputs, options_.inputs);
  requests.inputs = in_order_of(program_->signature.inputs, requests.inputs);
  bool keeps_shapes = false;
  for (size_t i = 0; i < own.size(); ++i) {
    InputSpec& input = requests.inputs[i];
    keeps_shapes = keeps_shapes || !input.shape;
    if (input.name.empty()) input.name = own[i].name;
    if (!input.shape) input.shape = own[i].shape;
    if (!input.dtype) input.dtype = own[i].dtype;
  }
  for (const SizeSpec& size : options_.sizes) {
    if ((keeps_shapes || options_.inputs.empty()) &&
        std::ranges::count(requests.sizes, size.name, &SizeSpec::name) == 0)
      requests.sizes.push_back(size);
  }
  check(requests.states.empty(), "a session cannot make states of buffers");
  return with_weights(
      read_for_evaluation(evaluated_, *program_, requests, samples.empty() ? options_.samples : samples), now_.slots);
}

std::vector<std::string> Trainer::save_checkpoint(const std::filesystem::path& path) const {
  const std::scoped_lock lock(mutex_);
  check(path.extension() == ".onnx", "a checkpoint's name must end in .onnx");
  if (ranks::own() != 0) return {};
  Checkpoint checkpoint{now_};
  for (const Optimizer& optimizer : options_.optimizers) checkpoint.learning_rates.push_back(optimizer.learning_rate);
  return write_checkpoint(path, checkpoint, [&] { return trained_program({}, {}); });
}

void Trainer::expect_fitting(const Checkpoint& checkpoint) {
  const Snapshot& saved = checkpoint.snapshot;
  expect_slots(saved.slots, types_of(now_.slots), kWeight, "model");
  if (options_.optimizers.empty()) return;
  check(checkpoint.learning_rates.size() == options_.optimizers.size(), "the checkpoint has {} optimizers, not {}",
        checkpoint.learning_rates.size(), options_.optimizers.size());
  check(saved.pending < options_.accumulation,
        "the checkpoint was saved {} steps into an accumulation, and this one has {}", saved.pending,
        options_.accumulation);
  for (const auto& [slot, sum] : slots_under(saved.slots, kGradientSum)) {
    const auto weight = now_.slots.find(kWeight + slot.substr(kGradientSum.size()));
    check(weight != now_.slots.end() && Type::of(weight->second) == Type::of(sum), "\"{}\" fits no weight", slot);
  }
  for (const auto& [slot, reads] : slots_under(saved.slots, kReads))
    check(Type::of(reads) == Type{DType::f32, {}}, "\"{}\" is damaged", slot);
  if (saved.updates == 0) return;
  const NamedTensors& samples = options_.samples;
  const SlotGraph whole = build_step(*plan_for(Purpose::training, {samples}).program, options_, false, true);
  expect_slots(saved.slots, whole.input_types(), kOptimizerState, "optimizer, or of other trained weights");
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
  const std::scoped_lock lock(mutex_);
  Checkpoint checkpoint = read_checkpoint(path);
  expect_fitting(checkpoint);
  std::vector<Optimizer> optimizers = options_.optimizers;
  for (size_t i = 0; i < optimizers.size(); ++i) optimizers[i].learning_rate = checkpoint.learning_rates[i];
  set_optimizers(optimizers);
  now_ = std::move(checkpoint.snapshot);
  if (optimizers.empty()) now_ = {slots_under(now_.slots, kWeight), now_.steps, 0, 0, now_.seed, now_.draws};
}

}  // namespace transom::train
