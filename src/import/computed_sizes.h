// Apple's formats compute sizes in whatever type is at hand: in floats always in a NeuralNetwork, and often in the
// others. These follow that arithmetic back to the sizes that it starts from.
#pragma once

#include "ir/builder.h"

namespace transom {

constexpr Range kAnySize{0, Range::kUnbounded};

/// The elements of a short vector, if all are whole numbers that follow from the sizes of tensors.
std::optional<Shape> known_sizes(Value x);

/// The same, with a new symbol in `range` for each element that depends on data.
Shape read_sizes(Builder& b, Value x, Range range = {});

/// From `start` in steps to before `end`. All three have one element, and may be floats.
Value range(Builder& b, Value start, Value end, Value step);

}  // namespace transom
