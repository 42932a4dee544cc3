#include "verify/input_uses.h"

#include <algorithm>
#include <set>

#include "ir/builder.h"
#include "ir/ops/ops.h"
#include "simd/extremes.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"

namespace transom {
namespace {

/// A row of zeros, as for padding, is left out.
Ints extreme_rows_of(const Tensor& table) {
  if (!is_float(table.dtype()) || table.size() == 0) return {};
  const int64_t rows = table.shape()[0];
  const int64_t width = table.size() / rows;
  const int64_t step = std::max<int64_t>((1 << 16) / width, 1);
  std::vector<float> peaks;
  for (int64_t first = 0; first < rows; first += step) {
    const Tensor piece = cast(elements_of(table, first * width, std::min(step, rows - first) * width), DType::f32);
    for (int64_t offset = 0; offset < piece.size(); offset += width) {
      const auto [lowest, highest] = kernels::simd::finite_range(piece.data<float>() + offset, width);
      peaks.push_back(std::max({-lowest, highest, 0.0F}));
    }
  }
  const auto nonzero_first = [](float peak) { return std::pair(peak == 0, peak); };
  return {std::ranges::max_element(peaks) - peaks.begin(),
          std::ranges::min_element(peaks, {}, nonzero_first) - peaks.begin()};
}

int64_t indexed_axis(const Op& op) {
  if (const auto* gather = op.as<Gather>()) return gather->axis;
  return op.as<GatherAlong>() != nullptr ? op.as<GatherAlong>()->axis : op.as<ScatterAlong>()->axis;
}

bool keeps_values(const Node& node) {
  return node.op.as<Cast>() || node.op.as<Reshape>() || node.op.as<Expand>() || node.op.as<Transpose>();
}

/// The length of the axis whose positions `x` counts.
std::optional<Dim> counted_length(Value x) {
  while (keeps_values(x.node())) x = x.node().inputs[0];
  if (x.produced_by<Iota>() != nullptr) return x.dim(0);
  const Tensor* numbers = constant_of(x);
  const bool counts = numbers != nullptr && numbers->size() > 1 && is_integer(numbers->dtype()) &&
                      to_ints(*numbers) == axis_range(0, numbers->size());
  return counts ? std::optional(Dim(numbers->size())) : std::nullopt;
}

/// What `x` follows from by arithmetic with constants, as a length does through strided layers.
Value before_arithmetic(Value x, bool& is_changed) {
  while (true) {
    const Node& node = x.node();
    const bool computes = node.op.as<Unary>() || (node.op.as<Binary>() && constant_of(node.inputs[1]) != nullptr);
    if (!computes && !keeps_values(node)) return x;
    is_changed |= computes;
    x = node.inputs[0];
  }
}

void note_lengths(const Graph& graph, const Node& comparison, std::vector<InputUse>& uses) {
  for (size_t side = 0; side < 2; ++side) {
    const std::optional<Dim> length = counted_length(comparison.inputs[side]);
    if (!length) continue;
    bool is_changed = false;
    const auto input = std::ranges::find(graph.inputs(), before_arithmetic(comparison.inputs[1 - side], is_changed));
    if (input == graph.inputs().end() || (is_changed && length->symbols().size() != 1)) continue;
    // `position < x` and its negation take a length, and the other two a last position.
    const bool is_length = (comparison.op == Binary{BinaryFn::less}) == (side == 0);
    uses[input - graph.inputs().begin()].full_length =
        (is_changed ? length->symbols()[0] : *length) - (is_length ? 0 : 1);
  }
}

}  // namespace

// Each integer input is followed through the ops that keep or wrap its values, to the axes that it indexes.
std::vector<InputUse> find_input_uses(const Graph& graph) {
  std::vector<InputUse> uses(graph.inputs().size());
  std::vector<std::set<size_t>> sources(graph.value_count());
  for (size_t i = 0; i < uses.size(); ++i) sources[graph.inputs()[i].id()] = {i};
  for_each_node(graph.body(), [&](const Node& node) {
    const Op& op = node.op;
    if (op == Binary{BinaryFn::less} || op == Binary{BinaryFn::less_equal}) note_lengths(graph, node, uses);
    const bool passes_on = only_moves_data(op) || op.as<Cast>() != nullptr;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::set<size_t>& from = sources[node.inputs[i].id()];
      if (!is_integer(node.inputs[i].dtype())) continue;
      if (passes_on && is_data_operand(op, i)) sources[node.result().id()].insert(from.begin(), from.end());
      if (is_data_operand(op, i) || from.empty()) continue;
      const Tensor* table = op == Gather{0} ? constant_of(node.inputs[0]) : nullptr;
      const Ints rows = table != nullptr ? extreme_rows_of(*table) : Ints();
      for (const size_t input : from) {
        InputUse& use = uses[input];
        use.limits.push_back(node.inputs[0].dim(indexed_axis(op)));
        use.reads_table |= op == Gather{0} && node.inputs[0].shape().is_constant();
        use.extreme_rows.insert(use.extreme_rows.end(), rows.begin(), rows.end());
      }
    }
  });
  return uses;
}

}  // namespace transom
