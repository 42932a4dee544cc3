#include "train/readings.h"

#include <algorithm>
#include <cmath>

#include "compose/training.h"
#include "ir/ops/training.h"
#include "tensor/cast.h"

namespace transom::train {
namespace {

/// The numbers of the weights that a batch norm takes as its mean or variance, which most formats do not mark.
std::set<int64_t> statistics_in(const Graph& graph) {
  std::set<int64_t> numbers;
  for_each_node(graph.body(), [&](const Node& node) {
    if (node.op.as<BatchNorm>() == nullptr) return;
    for (Value statistic : {node.inputs[1], node.inputs[2]}) {
      while (statistic.produced_by<Cast>() || statistic.produced_by<Reshape>() || statistic.produced_by<Watch>())
        statistic = statistic.node().inputs[0];
      if (const auto* variable = statistic.produced_by<Variable>()) numbers.insert(variable->number);
    }
  });
  return numbers;
}

/// A tensor with infinities is a mask, which weight decay would turn into NaN.
bool has_infinity(const Tensor& tensor) {
  if (is_complex(tensor.dtype())) return false;
  const Tensor wide = cast(tensor, DType::f32);
  return std::any_of(wide.data<float>(), wide.data<float>() + wide.size(), [](float x) { return std::isinf(x); });
}

/// PyTorch's files do not say which draws lay behind an `if self.training`.
void expect_no_draws_of_pytorch(const Graph& graph) {
  for_each_node(graph.body(), [](const Node& node) {
    check(node.op.as<Random>() == nullptr || !node.location || !node.location->op.starts_with("aten."),
          "{} draws random numbers, and the file does not say whether it does so in evaluation; train the nn.Module "
          "itself",
          node.describe());
  });
}

}  // namespace

InputRequests requests_of(const TrainingOptions& options) {
  TrainingRequest request{.tensors = {options.outputs.begin(), options.outputs.end()},
                          .gradients = {options.gradients.begin(), options.gradients.end()},
                          .trained = options.trained.value_or(std::vector<std::string>())};
  request.tensors.insert(options.gradients.begin(), options.gradients.end());
  if (options.loss && !options.loss->output.empty()) request.tensors.insert(options.loss->output);
  return {.inputs = options.inputs, .sizes = options.sizes, .training = request};
}

void expect_used(const std::vector<std::string>& patterns, const Program& program) {
  for (const std::string& pattern : patterns) {
    const auto fits = [&](const TrainedTensor& weight) { return compose::matches_any({pattern}, weight.name); };
    if (pattern == "*" || std::ranges::any_of(program.weights, fits)) continue;
    fail("no weight fits \"{}\"{}", pattern,
         program.weights.empty() ? "" : fmt::format("; the first is called \"{}\"", program.weights[0].name));
  }
}

Program read_for_training(const ModelReader& source, const TrainingOptions& options, const NamedTensors& samples) {
  Program program = source.read(requests_of(options), samples);
  expect_used(options.frozen, program);
  if (options.trained) expect_used(*options.trained, program);
  const std::set<int64_t> statistics = statistics_in(program.graph);
  for (int64_t number = 0; number < std::ssize(program.weights); ++number) {
    TrainedTensor& weight = program.weights[number];
    const bool is_chosen = options.trained ? compose::matches_any(*options.trained, weight.name) : weight.is_trained;
    // What the model updates by itself is a buffer, unless it says otherwise.
    const bool is_buffer = statistics.contains(number) || (weight.update && !weight.is_trained);
    weight.is_trained = is_chosen && !is_buffer && is_inexact(weight.value.dtype()) &&
                        !compose::matches_any(options.frozen, weight.name) && !has_infinity(weight.value);
  }
  return program;
}

Program read_for_evaluation(const ModelReader& source, const Program& trained, InputRequests requests,
                            const NamedTensors& samples) {
  TrainingRequest request{.evaluates = true};
  if (requests.training) request.tensors = requests.training->tensors;
  std::map<std::string, Type> types;
  for (const TrainedTensor& weight : trained.weights) {
    request.trained.push_back(weight.name);
    types.emplace(weight.name, Type::of(weight.value));
  }
  requests.training = request;
  Program program = source.read(requests, samples);
  if (!source.is_in_evaluation) expect_no_draws_of_pytorch(program.graph);
  for (const TrainedTensor& weight : program.weights) {
    check(types.contains(weight.name) && types.at(weight.name) == Type::of(weight.value),
          "the weight \"{}\" is not one that the session began with; has the model changed since?", weight.name);
  }
  return program;
}

}  // namespace transom::train
