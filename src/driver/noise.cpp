#include "driver/noise.h"

#include <algorithm>

#include "transforms/rewrite.h"

namespace transom {
namespace {

constexpr int64_t kUsualLength = 1 << 20;
constexpr int64_t kMostLength = 1 << 24;

/// In the order in which the model makes them.
std::map<int64_t, Random> find_draws(const Graph& graph) {
  std::map<int64_t, Random> draws;
  for_each_node(graph.body(), [&](const Node& node) {
    if (const auto* random = node.op.as<Random>()) draws.emplace(random->stream, *random);
    if (node.op.as<While>() == nullptr) return;
    for (const Region* region : node.regions) {
      for_each_node(*region, [&](const Node& inner) {
        check(inner.op.as<Random>() == nullptr,
              "{} draws in a loop, so its numbers cannot be an input; draw them before the loop", inner.describe());
      });
    }
  });
  check(!draws.empty(), "the model draws no random numbers that could be inputs");
  return draws;
}

std::string unused_name(const Signature& signature) {
  for (int number = 0;; ++number) {
    std::string name = number == 0 ? "noise" : fmt::format("noise_{}", number);
    if (std::ranges::count(signature.inputs, name) + std::ranges::count(signature.outputs, name) == 0) return name;
  }
}

}  // namespace

void take_noise_as_inputs(Program& program) {
  Signature& signature = program.signature;
  const Shape known = input_symbols(program.graph);
  const std::span<const Value> old_inputs = program.graph.inputs();
  Builder b;
  Values inputs;
  for (const Value input : old_inputs.first(old_inputs.size() - signature.state_count))
    inputs.push_back(b.input(input.type()));

  std::map<int64_t, Value> noises;
  for (const auto& [stream, draw] : find_draws(program.graph)) {
    const std::string name = unused_name(signature);
    const Dim count = draw.shape.product();
    Shape shape = draw.shape;
    std::string length;
    if (!std::ranges::all_of(count.symbols(),
                             [&](const Dim& symbol) { return std::ranges::count(known, symbol) > 0; })) {
      const int64_t most = std::clamp<int64_t>(count.range().highest, 2, kMostLength);
      shape = {Dim::symbol(name + "_length", {1, most})};
      signature.default_sizes.bind(shape[0], std::min(most, kUsualLength));
      length = fmt::format(", at least as many as the {} that are drawn", draw.shape);
    }
    const size_t position = signature.inputs.size() - signature.state_count;
    signature.inputs.insert(signature.inputs.begin() + static_cast<ptrdiff_t>(position), name);
    signature.noise_inputs[position] = draw.distribution;
    noises[stream] = b.input({DType::f32, shape});
    const bool is_normal = draw.distribution == Distribution::normal;
    program.warnings.push_back(fmt::format("The input \"{}\" takes {}{}.", name,
                                           is_normal ? "standard normal numbers" : "uniform numbers from 0 to 1",
                                           length));
    if (!program.samples.empty()) {
      const Tensor unused(DType::f32, Ints(shape.size(), 0));  // Verification gives its own.
      program.samples.insert(program.samples.begin() + static_cast<ptrdiff_t>(position), unused);
    }
  }
  for (const Value state : old_inputs.last(signature.state_count)) inputs.push_back(b.input(state.type()));

  Values outputs = inline_graph(b, program.graph, inputs, [&](Builder&, const Node& node, const Values&) {
    const auto* draw = node.op.as<Random>();
    if (draw == nullptr) return std::optional<Values>();
    const Value noise = noises.at(draw->stream);
    if (noise.shape() == draw->shape) return std::optional(Values{noise});
    b.require(less_equal(draw->shape.product(), noise.dim(0)), "the noise has as many numbers as are drawn");
    return std::optional(Values{b.reshape(b.slice(noise, 0, 0, draw->shape.product()), draw->shape)});
  });
  program.graph = std::move(b).finish(std::move(outputs));
}

void note_dropout(Program& program) {
  const Node* first = nullptr;
  for_each_node(program.graph.body(), [&](const Node& node) {
    if (first != nullptr || node.op.as<Random>() == nullptr || !node.location) return;
    for (const std::string_view layer : {"dropout", "Dropout", "attention", "lstm", "gru", "rnn"}) {
      if (node.location->op.find(layer) != std::string::npos) first = &node;
    }
  });
  if (first == nullptr) return;
  program.warnings.push_back(fmt::format(
      "Dropout is on in {}, so each prediction is random. If that is by accident, save the model after model.eval().",
      first->location->str()));
}

}  // namespace transom
