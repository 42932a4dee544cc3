#include "compress/probe.h"

#include "runtime/executor.h"
#include "tensor/cast.h"
#include "transforms/rewrite.h"

namespace transom::compression {
namespace {

Graph with_outputs(const Graph& graph, const Values& wanted) {
  Builder b;
  const Values inputs = copy_inputs(b, graph);
  // A value has its copy once something reads it.
  Values copies(graph.value_count());
  const Values outputs = inline_graph(
      b, graph, inputs,
      [&](Builder& /*b*/, const Node& old, const Values& in) {
        for (size_t i = 0; i < in.size(); ++i) copies[old.inputs[i].id()] = in[i];
        return std::optional<Values>();
      },
      false);
  for (size_t i = 0; i < outputs.size(); ++i) copies[graph.outputs()[i].id()] = outputs[i];
  Values results;
  for (const Value value : wanted) results.push_back(copies[value.id()]);
  return std::move(b).finish(std::move(results));
}

}  // namespace

void watch(const std::vector<Function>& functions, const std::vector<Probe>& probes, std::string_view step,
           const Progress& progress, FunctionRef<void(size_t, const Tensor&)> see) {
  for (size_t index = 0; index < functions.size(); ++index) {
    const Function& function = functions[index];
    Values wanted;
    std::vector<size_t> positions;
    for (size_t i = 0; i < probes.size(); ++i) {
      if (probes[i].function != index) continue;
      wanted.push_back(probes[i].value);
      positions.push_back(i);
    }
    if (wanted.empty() || function.fitting.empty()) continue;
    const Executor executor(with_outputs(function.program.graph, wanted), function.program.signature.inputs);
    for (size_t sample = 0; sample < function.fitting.size(); ++sample) {
      if (progress) progress(fmt::format("{}, sample {} of {}", step, sample + 1, function.fitting.size()));
      const Tensors results = executor.run(function.fitting[sample]);
      for (size_t i = 0; i < results.size(); ++i) see(positions[i], cast(results[i], DType::f32));
    }
  }
}

}  // namespace transom::compression
