#include "verify/input_uses.h"

#include <algorithm>
#include <set>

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

}  // namespace

// Each integer input is followed through the ops that keep or wrap its values, to the axes that it indexes.
std::vector<InputUse> find_input_uses(const Graph& graph) {
  std::vector<InputUse> uses(graph.inputs().size());
  std::vector<std::set<size_t>> sources(graph.value_count());
  for (size_t i = 0; i < uses.size(); ++i) sources[graph.inputs()[i].id()] = {i};
  for_each_node(graph.body(), [&](const Node& node) {
    const Op& op = node.op;
    const bool keeps_values = only_moves_data(op) || op.as<Cast>() != nullptr;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::set<size_t>& from = sources[node.inputs[i].id()];
      if (!is_integer(node.inputs[i].dtype())) continue;
      if (keeps_values && is_data_operand(op, i)) sources[node.result().id()].insert(from.begin(), from.end());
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
