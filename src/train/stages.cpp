#include "train/stages.h"

#include <algorithm>

#include "autodiff/differentiate.h"
#include "ir/ops/training.h"
#include "reference/kernels/dispatch.h"
#include "tensor/cast.h"
#include "train/loss.h"
#include "train/optimizer.h"
#include "train/reach.h"
#include "transforms/fuse.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::train {
namespace {

/// Builds a graph with `value_of` in place of its variables.
Values inline_with_variables(Builder& b, const Graph& graph, const Values& inputs,
                             FunctionRef<Value(const Variable&)> value_of) {
  return inline_graph(b, graph, inputs, [&](Builder& /*b*/, const Node& node, const Values& /*operands*/) {
    const auto* variable = node.op.as<Variable>();
    return variable != nullptr ? std::optional(Values{value_of(*variable)}) : std::nullopt;
  });
}

/// The model, built on the slots of a stage.
class Forward {
 public:
  Forward(StageBuilder& stage, const Program& program, const Graph& graph)
      : stage_(stage), program_(program), input_symbols_(input_symbols(graph)) {
    Values inputs;
    for (const std::string& name : program.signature.inputs) {
      inputs.push_back(stage.read(kInput + name, graph.inputs()[inputs.size()].type()));
      tensors_[name] = inputs.back();
    }
    if (!inputs.empty() && inputs[0].rank() > 0) batch_size_ = inputs[0].dim(0);
    for (const TrainedTensor& weight : program.weights)
      weights.push_back(stage.read(kWeight + weight.name, held_type(weight)));
    const Value key = stage.read(kRandomKey, {DType::i64, {}});
    outputs = inline_with_variables(stage.b, graph, inputs, [&](const Variable& variable) {
      return variable.number == Variable::kRandomKey ? key : stage.b.cast(weights[variable.number], variable.dtype);
    });
    for (const auto& [name, position] : program.named_tensors) tensors_.emplace(name, outputs[position]);
    for (size_t i = 0; i < program.signature.outputs.size(); ++i)
      tensors_.emplace(program.signature.outputs[i], outputs[i]);
    for (size_t i = 0; i < weights.size(); ++i) {
      tensors_.emplace(program.weights[i].name, weights[i]);
      own_dtypes_[weights[i].id()] = program.weights[i].value.dtype();
    }
  }

  Value tensor(const std::string& name) const {
    const auto found = tensors_.find(name);
    check(found != tensors_.end(), "the model has no tensor \"{}\"; its outputs are: {}", name,
          join(program_.signature.outputs));
    return found->second;
  }

  /// Writes something of the type of a tensor, in the dtype that the model has for it.
  void show(const std::string& slot, Value tensor, Value shown) {
    const auto own = own_dtypes_.find(tensor.id());
    stage_.write(slot, own != own_dtypes_.end() ? stage_.b.cast(shown, own->second) : shown);
  }

  void show_outputs(const std::vector<std::string>& names) {
    for (const std::string& name : names) show(kOutput + name, tensor(name), tensor(name));
  }

  Value loss(const Loss& loss, bool has_probabilities) {
    const Value output = loss.output.empty() ? outputs[0] : tensor(loss.output);
    const std::optional<Type> target = target_type(loss, output.type(), has_probabilities);
    stage_.b.set_location(std::make_shared<const Location>(Location{.op = "the loss"}));
    const auto [value, terms] = build_loss(stage_.b, loss, output, target ? read_target(*target) : Value());
    stage_.write(kLoss, value);
    // A model that gives its own loss as one number is taken to have averaged over its batch.
    const bool is_own_mean = !target && !loss.sums && output.shape().product() == 1;
    stage_.write(kLossTerms, is_own_mean ? stage_.b.scalar(DType::f64, batch_size_) : terms);
    return value;
  }

  /// As the session holds them, in the program's order.
  Values weights;
  /// All of the graph's.
  Values outputs;

 private:
  /// A size that depends on data is not known when the target arrives, and is compared later.
  Value read_target(const Type& type) {
    Type given = type;
    const auto is_of_inputs = [&](const Dim& symbol) { return std::ranges::count(input_symbols_, symbol) > 0; };
    for (Dim& size : given.shape) {
      if (std::ranges::all_of(size.symbols(), is_of_inputs)) continue;
      const Dim own = Dim::symbol("target_size", {0, Range::kUnbounded});
      stage_.b.require(equal(own, size), "the target fits the output");
      size = own;
    }
    return stage_.b.reshape(stage_.read(kTarget, given), type.shape);
  }

  StageBuilder& stage_;
  const Program& program_;
  Shape input_symbols_;
  Dim batch_size_ = 1;
  std::map<std::string, Value> tensors_;
  std::map<size_t, DType> own_dtypes_;
};

/// Writes the gradients that were asked for, and returns those of the trained weights that the loss depends on.
std::vector<Descent> build_backward(StageBuilder& stage, Forward& model, const Program& program, Value loss,
                                    const TrainingOptions& options) {
  Builder& b = stage.b;
  std::vector<Descent> descents;
  Values sources;
  for (size_t i = 0; i < program.weights.size() && !options.optimizers.empty(); ++i) {
    const TrainedTensor& weight = program.weights[i];
    if (!weight.is_trained) continue;
    sources.push_back(model.weights[i]);
    descents.push_back(
        {weight.name, weight.update ? b.cast(model.outputs[*weight.update], sources.back().dtype()) : sources.back()});
  }
  for (const std::string& name : options.gradients) {
    sources.push_back(model.tensor(name));
    check(is_inexact(sources.back().dtype()), "\"{}\" is {}, and has no gradient", name, sources.back().dtype());
  }
  const Values reads = find_conditional_reads(b, loss, sources);
  const Values found = gradients(b, loss, sources);
  for (size_t i = 0; i < descents.size(); ++i) {
    descents[i].gradient = found[i];
    descents[i].was_read = reads[i];
  }
  for (size_t i = descents.size(); i < sources.size(); ++i) {
    const Value gradient = found[i] ? found[i] : b.full(sources[i].dtype(), sources[i].shape(), 0);
    model.show(kGradient + options.gradients[i - descents.size()], sources[i], gradient);
  }
  std::erase_if(descents, [](const Descent& descent) { return !descent.gradient; });
  // The last layer comes first, so that each activation is freed as soon as the sweep has passed it.
  std::ranges::stable_sort(descents, {}, [](const Descent& descent) { return descent.gradient.id(); });
  return descents;
}

}  // namespace

Type held_type(const TrainedTensor& weight) {
  const DType own = weight.value.dtype();
  return {is_float(own) ? kernels::compute_dtype(own) : own, Shape::of(weight.value.shape())};
}

SlotGraph build_step(const Program& program, const TrainingOptions& options, bool has_probabilities, bool applies) {
  StageBuilder stage;
  Forward model(stage, program, to_differentiable(fuse(program.graph)));
  const Value loss = options.loss ? model.loss(*options.loss, has_probabilities) : Value();
  model.show_outputs(options.outputs);
  for (size_t i = 0; i < program.weights.size(); ++i) {
    const TrainedTensor& weight = program.weights[i];
    if (weight.update)
      stage.write(kWeight + weight.name, stage.b.cast(model.outputs[*weight.update], model.weights[i].dtype()));
  }
  const std::vector<Descent> descents =
      loss ? build_backward(stage, model, program, loss, options) : std::vector<Descent>();
  if (applies) {
    build_updates(stage, options, descents);
  } else {
    for (const Descent& descent : descents) {
      stage.write(kGradientSum + descent.name, descent.gradient);
      if (descent.was_read) stage.write(kReads + descent.name, stage.b.cast(descent.was_read, DType::f32));
    }
  }
  return std::move(stage).finish();
}

SlotGraph build_update(const Slots& state, const TrainingOptions& options) {
  StageBuilder stage;
  std::vector<Descent> descents;
  for (const auto& [slot, sum] : slots_under(state, kGradientSum)) {
    const std::string name = slot.substr(kGradientSum.size());
    const Value weight = stage.read(kWeight + name, Type::of(sum));
    descents.push_back({name, weight, stage.b.div(stage.read(slot, weight.type()), options.accumulation)});
    if (state.contains(kReads + name))
      descents.back().was_read = stage.b.less(0, stage.read(kReads + name, {DType::f32, {}}));
  }
  build_updates(stage, options, descents);
  return std::move(stage).finish();
}

SlotGraph build_evaluation(const Program& program, const TrainingOptions& options, bool has_probabilities) {
  StageBuilder stage;
  Forward model(stage, program, fuse(program.graph));
  model.show_outputs(program.signature.outputs);
  model.show_outputs(options.outputs);
  if (options.loss) model.loss(*options.loss, has_probabilities);
  return std::move(stage).finish();
}

Program with_weights(const Program& program, const Slots& state) {
  Builder b;
  b.intercept(simplify_node);
  Values inputs;
  for (const Value input : program.graph.inputs()) inputs.push_back(b.input(input.type()));
  Values outputs = inline_with_variables(b, program.graph, inputs, [&](const Variable& variable) {
    return b.constant(cast(state.at(kWeight + program.weights.at(variable.number).name), variable.dtype));
  });
  outputs.resize(program.signature.outputs.size());
  return {std::move(b).finish(outputs), program.signature, program.samples, program.warnings};
}

}  // namespace transom::train
