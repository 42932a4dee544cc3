#include "driver/fallback.h"

#include "support/error.h"

namespace transom {
namespace {

bool takes(const Graph& graph, const Tensors& inputs) {
  try {
    Bindings sizes;
    for (size_t i = 0; i < inputs.size(); ++i) match_input("", graph.inputs()[i].type(), inputs[i], sizes);
    check_guards(graph.body(), sizes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::shared_ptr<const Executor> Fallback::executor_for(const Program& program, const Tensors& inputs) {
  if (takes(program.graph, inputs)) return nullptr;
  std::vector<Ints> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  return executor_.get(shapes, [&] {
    const std::optional<Program> fitted = read_for_(shapes);
    return fitted ? std::make_shared<const Executor>(fitted->graph, fitted->signature.inputs, Use::repeatedly)
                  : nullptr;
  });
}

}  // namespace transom
