#include "transforms/precision.h"

#include <algorithm>

#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom {
namespace {

bool is_short(DType dtype) { return is_float(dtype) && byte_width(dtype) == 2; }

}  // namespace

bool computes_on_floats(const Node& node) {
  if (!node.regions.empty() || node.op.as<Cast>() != nullptr || node.op.as<Fft>() != nullptr) return false;
  return std::ranges::any_of(node.inputs, is_float, &Value::dtype) &&
         std::ranges::none_of(node.inputs, is_complex, &Value::dtype) && !is_complex(node.types[0].dtype);
}

Graph to_single_precision(const Graph& graph, std::optional<DType> only) {
  const auto is_widened = [&](DType dtype) { return only ? dtype == only : is_short(dtype); };
  return rebuild(graph, simplify_node, [&](Builder& b, const Node& old, Values inputs) -> std::optional<Values> {
    const bool casts_up = old.op == Cast{DType::f32};
    if ((!computes_on_floats(old) && !casts_up) || std::ranges::none_of(inputs, is_widened, &Value::dtype))
      return std::nullopt;
    for (Value& input : inputs) {
      if (!is_widened(input.dtype())) continue;
      // The rounding of the op before is dropped with its cast. One that the source asks for is not.
      const Value source = input.produced_by<Cast>() != nullptr ? input.node().inputs[0] : Value();
      const bool is_asked_for = casts_up && old.inputs[0].produced_by<Cast>() != nullptr;
      input = source && source.dtype() == DType::f32 && !is_asked_for ? source : b.cast(input, DType::f32);
    }
    return cast_results(b, b.build_node(old.op, inputs), old);
  });
}

bool has_half_precision(const Graph& graph) {
  return std::ranges::any_of(graph.inputs(), is_short, &Value::dtype) ||
         any_node(graph, [](const Node& node) { return std::ranges::any_of(node.types, is_short, &Type::dtype); });
}

}  // namespace transom
