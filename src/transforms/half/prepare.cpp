#include "transforms/half/prepare.h"

#include "ir/ops/ops.h"
#include "transforms/fuse.h"
#include "transforms/half/forms.h"
#include "transforms/half/masks.h"
#include "transforms/precision.h"

namespace transom::half {

Prepared prepare(const Graph& graph, const Target& target) {
  Marks marks{.keeps_attention_whole = target.fuses_attention};
  bool has_bfloat16 = false;
  for_each_node(graph.body(), [&](const Node& node) {
    if (node.op.as<Fft>() != nullptr && node.location) marks.fourier_transforms.insert(node.location);
    has_bfloat16 = has_bfloat16 || node.types[0].dtype == DType::bf16;
  });
  // The form of these ops depends on their precision, so they stay whole until that is chosen.
  Target lenient = target;
  lenient.supports = [&](const Node& node) {
    const bool stays = node.op.as<RmsNorm>() || node.op.as<VectorNorm>() || node.op.as<NonMaxSuppression>() ||
                       node.op == Unary{UnaryFn::gelu_tanh} || is_quantizer(node.op);
    return stays ? Support::yes() : target.supports(node);
  };
  // bfloat16 has the range of float32, and needs the same care.
  const Graph fused = has_bfloat16 ? fuse(to_single_precision(graph, DType::bf16)) : fuse(graph);
  Graph bounded = bound_masks(legalize(use_safe_forms(fused), lenient), marks.mask_preparations);
  return {std::move(bounded), std::move(marks)};
}

}  // namespace transom::half
