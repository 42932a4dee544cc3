#pragma once

#include "runtime/cpu/plan/arrays.h"
#include "runtime/cpu/plan/weight_cache.h"
#include "shape/bindings.h"

namespace transom {

/// The name of a task that others look for.
constexpr std::string_view kSoftmax = "softmax";

/// One node on its way into a plan. Neither its operands nor its results are empty.
struct Lowering {
  const Node& node;
  const std::vector<Planes>& operands;
  const Bindings& sizes;
  Arrays& arrays;
  /// Null for a plan that will run once, where packing ahead would only cost memory.
  WeightCache* weights;
  /// Whether nothing else needs the first operand.
  bool is_only_user;

  /// An operand that is not complex64.
  const View& in(size_t index) const { return operands[index][0]; }
  Ints shape() const { return sizes.evaluate(node.types[0].shape); }
  /// Whether the node's first operand and first result are float32 or float16.
  bool is_on_floats() const { return has_fast_floats(node.inputs[0].dtype()) && has_fast_floats(node.types[0].dtype); }
  /// A result of the node's type, from one in float32.
  View rounded(const View& x) const;
  /// Packs constant weights now if the plan will run again, and otherwise adds them to what the kernel reads.
  void prepare(fast::Weighted& kernel, std::string_view name, const View& weight, std::vector<View>& reads) const;
  void run(std::string_view name, std::unique_ptr<fast::Layer> layer, const View& x, const View& weight) const;

  static bool has_fast_floats(DType dtype) { return dtype == DType::f32 || dtype == DType::f16; }
};

/// The planes of a node's results, one after another. None means that the plain kernel has to do it.
using Lowered = std::vector<View>;

Lowered lower_elementwise(const Lowering& l);
Lowered lower_movement(const Lowering& l);
Lowered lower_convolution(const Lowering& l);
Lowered lower_lines(const Lowering& l);
Lowered lower_product(const Lowering& l);

/// Whether a tap has too few channels to be a step of a product, so that `merge_taps` pays.
bool has_short_taps(int64_t channels, const kernels::Window& window);
/// Makes one tap of a whole row of taps, which lie side by side once the rows are padded with `filler`.
void merge_taps(const Lowering& l, fast::Image& image, kernels::Window& window, const View& result, Tensor filler);

/// Calls the overload of `lower` for the node's op, if that is one of `Ops`.
template <class... Ops, class Lower>
Lowered lower_as(const Lowering& l, const Lower& lower) {
  Lowered lowered;
  ((l.node.op.as<Ops>() != nullptr ? static_cast<void>(lowered = lower(*l.node.op.as<Ops>())) : void()), ...);
  return lowered;
}

}  // namespace transom
