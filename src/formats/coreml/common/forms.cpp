#include "formats/coreml/common/forms.h"

#include <algorithm>

#include "compose/indexing.h"
#include "transforms/resize.h"

namespace transom::coreml {
namespace {

bool is_empty(Value x) { return std::ranges::count(x.shape(), Dim(0)) > 0; }

}  // namespace

bool are_constants(std::span<const Value> values) {
  return std::ranges::all_of(values, [](Value value) { return constant_of(value) != nullptr; });
}

bool has_constant_parameters(const Node& node) { return are_constants(std::span(node.inputs).subspan(1)); }

bool all_ones(const Ints& values) { return std::ranges::count(values, 1) == std::ssize(values); }

bool is_safe_padding(const Pad& pad, const Shape& shape) {
  bool safe = pad.mode != PadMode::circular && pad.before.is_constant() && pad.after.is_constant();
  for (int axis = 0; safe && pad.mode != PadMode::constant && axis < shape.rank(); ++axis) {
    const bool narrow =
        pad.mode == PadMode::reflect || proves(less_equal(max(pad.before[axis], pad.after[axis]), shape[axis]));
    safe = !pad.pads(axis) || (axis >= shape.rank() - 2 && narrow);
  }
  return safe;
}

Ints in_pairs(const Ints& before, const Ints& after) {
  Ints pairs;
  for (size_t i = 0; i < before.size(); ++i) pairs.insert(pairs.end(), {before[i], after[i]});
  return pairs;
}

bool has_empty_side(const Node& branch) {
  return std::ranges::any_of(branch.regions,
                             [](const Region* side) { return std::ranges::any_of(side->results, is_empty); });
}

std::optional<Values> without_empty_side(Builder& b, const Node& branch) {
  if (branch.op.as<If>() == nullptr || !has_empty_side(branch)) return std::nullopt;
  const Shape symbols = symbols_defined_by(branch);
  const auto side = [&](const Region& region) {
    Values results = inline_with_new_symbols(b, region, {});
    Values sizes(symbols.size());
    for (size_t i = 0; i < results.size(); ++i) {
      Shape filled = results[i].shape();
      for (int axis = 0; axis < filled.rank(); ++axis) {
        const auto symbol = std::ranges::find(symbols, branch.types[i].shape[axis]);
        if (symbol != symbols.end()) sizes[symbol - symbols.begin()] = b.sizes({filled[axis]});
        if (filled[axis] == 0) filled[axis] = 1;
      }
      if (is_empty(results[i])) results[i] = b.full(results[i].dtype(), filled, 0);
    }
    results.insert(results.end(), sizes.begin(), sizes.end());
    return results;
  };
  Values results = b.if_else(
      branch.inputs[0], [&] { return side(*branch.regions[0]); }, [&] { return side(*branch.regions[1]); });
  for (size_t i = 0; i < symbols.size(); ++i) b.build(Item{symbols[i]}, {results[branch.types.size() + i]});
  results.resize(branch.types.size());
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = compose::leading_corner(b, results[i], branch.types[i].shape);
  return results;
}

MaskedBounds::MaskedBounds(const Slice& slice, const Shape& whole) {
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    const Slice::Bounds bounds = slice.python_bounds(whole, axis);
    begin.push_back(bounds.start);
    end.push_back(bounds.stop.value_or(0));
    from_start.push_back(bounds.start == 0 ? 1 : 0);
    to_end.push_back(bounds.stop ? 0 : 1);
  }
}

}  // namespace transom::coreml
