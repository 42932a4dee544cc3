#include "formats/coreml/common/forms.h"

#include <algorithm>

#include "ir/builder.h"

namespace transom::coreml {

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
