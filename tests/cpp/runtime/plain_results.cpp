#include "runtime/plain_results.h"

#include <algorithm>

#include <hwy/targets.h>

#include "ir/print.h"
#include "reference/evaluate.h"
#include "runtime/executor.h"
#include "testing.h"
#include "transforms/legalize.h"

namespace transom::testing {

Tensors interpret(const Graph& source, const Tensors& inputs) {
  const auto supports = [](const Node& node) { return Support::only_if(has_kernel(node), "it has no kernel"); };
  const Graph graph = legalize(source, {.supports = supports, .has_complex = true, .simplifies = false});
  Tensors values(graph.value_count());
  Bindings sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    match_input("", graph.inputs()[i].type(), inputs[i], sizes);
    values[graph.inputs()[i].id()] = inputs[i];
  }
  const auto tensors_of = [&](const Values& list) {
    Tensors tensors;
    for (const Value value : list) tensors.push_back(values[value.id()]);
    return tensors;
  };
  for (const Node* node : graph.body().nodes)
    std::ranges::copy(evaluate(*node, tensors_of(node->inputs), sizes), &values[node->result().id()]);
  return tensors_of(graph.outputs());
}

void for_each_instruction_set(FunctionRef<void()> test) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
    hwy::SetSupportedTargetsForTest(0);
  }
}

void expect_plain_results(const Graph& graph, const Tensors& inputs, double tolerance) {
  const Tensors expected = interpret(graph, inputs);
  for_each_instruction_set([&] {
    for (const Use use : {Use::once, Use::repeatedly}) {
      const Tensors actual = Executor(graph, {}, use).run(inputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        ASSERT_EQ(Type::of(actual[i]).str(), Type::of(expected[i]).str()) << print(graph);
        ASSERT_TRUE(are_close(actual[i], expected[i], tolerance)) << "output " << i << " of\n" << print(graph);
      }
    }
  });
}

bool uses_kernel(const Graph& graph, std::string_view name) {
  return std::ranges::count(Executor(graph, {}, Use::repeatedly).profile(inputs_for(graph, 1)), name, &Timing::kernel) >
         0;
}

}  // namespace transom::testing
