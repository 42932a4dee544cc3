#include "export/pipeline.h"

#include "engine/channels_first.h"
#include "engine/forms.h"
#include "engine/heads.h"
#include "engine/kernels.h"
#include "engine/numerics.h"
#include "engine/tiles.h"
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
  if (narrows() && unit() == Unit::neural_engine) {
    prepare_for_engine(std::move(graph));
  } else if (narrows()) {
    prepared_ = half::prepare(graph, target());
    show("safe-forms", prepared_.graph);
  } else {
    prepared_.graph = apply({"fuse", fuse}, std::move(graph));
  }
}

void Pipeline::prepare_for_engine(Graph graph) {
  prepared_ = half::prepare(apply({"engine-arithmetic", engine::use_native_arithmetic}, std::move(graph)), target());
  show("safe-forms", prepared_.graph);
  prepared_.marks.keeps_attention_whole = false;
  prepared_.marks.largest_result = engine::largest_result;
  prepared_.marks.is_too_coarse = engine::has_coarse_table;
  const Pass passes[] = {
      {"finite-masks", engine::use_finite_masks}, {"lift-weights", engine::lift_attention_weights},
      {"split-heads", engine::split_heads},       {"channels-first", engine::put_channels_first},
      {"shrink-kernels", engine::shrink_kernels}, {"split-long-axes", engine::split_long_axes},
  };
  for (const Pass& pass : passes) prepared_.graph = apply(pass, std::move(prepared_.graph));
  backend_.before_legalizing.push_back({"engine-half-ops", engine::use_native_half_ops});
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

Graph Pipeline::in_file_order(Graph graph) const {
  if (unit() == Unit::neural_engine) engine::move_preparation_to_front(graph);
  return graph;
}

void Pipeline::show(std::string_view pass, const Graph& graph) const {
  if (hooks_.after_pass) hooks_.after_pass(pass, graph);
}

Program with_sizes_fixed(const Program& legal, const Bindings& sizes, const Target& target) {
  return {legalize(specialize(legal.graph, sizes), target), legal.signature};
}

}  // namespace transom
