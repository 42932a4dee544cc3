#include "export/pipeline.h"

#include "export/integer_range.h"
#include "export/interface.h"
#include "transforms/fuse.h"
#include "transforms/precision.h"
#include "transforms/specialize.h"

namespace transom {

Pipeline::Pipeline(const Program& source, Backend backend, const PipelineHooks& hooks)
    : backend_(std::move(backend)), hooks_(hooks) {
  std::optional<Program> in_range;
  if (target().largest_integer < std::numeric_limits<int64_t>::max()) {
    if (std::optional<Graph> graph = keep_integers_in_range(source.graph, target().largest_integer))
      in_range = Program{std::move(*graph), source.signature};
  }
  const Program& program = in_range ? *in_range : source;
  show("integer-range", program.graph);

  Graph graph = adapt_interface(program, backend_.size_limits, backend_.boundary_type);
  show("interface", graph);
  if (backend_.precision == Precision::fp32)
    graph =
        apply({"single-precision", [](const Graph& mixed) { return to_single_precision(mixed); }}, std::move(graph));
  if (narrows()) {
    prepared_ = half::prepare(graph, target());
    show("safe-forms", prepared_.graph);
  } else {
    prepared_.graph = apply({"fuse", fuse}, std::move(graph));
  }
}

Graph Pipeline::preview() const { return legalize(prepared_.graph, target()); }

Graph Pipeline::finish() {
  Graph graph = narrows() ? hooks_.narrow(std::move(prepared_)) : std::move(prepared_.graph);
  if (narrows()) show("narrow", graph);
  for (const Pass& pass : backend_.before_legalizing) graph = apply(pass, std::move(graph));
  return apply({"legalize", [&](const Graph& before) { return legalize(before, target()); }}, std::move(graph));
}

Graph Pipeline::apply(const Pass& pass, Graph graph) const {
  if (std::optional<Graph> changed = pass.run(graph)) graph = std::move(*changed);
  show(pass.name, graph);
  return graph;
}

void Pipeline::show(std::string_view pass, const Graph& graph) const {
  if (hooks_.after_pass) hooks_.after_pass(pass, graph);
}

Program with_sizes_fixed(const Program& legal, const Bindings& sizes, const Target& target) {
  return {legalize(specialize(legal.graph, sizes), target), legal.signature};
}

}  // namespace transom
