#pragma once

#include "ir/builder.h"

// Core ML files compute sizes in whatever type is at hand: in floats always in a NeuralNetwork, and often in an
// ML Program. These follow that arithmetic back to the sizes that it starts from.
namespace transom::coreml {

constexpr Range kAnySize{0, Range::kUnbounded};

/// The elements of a short vector, if all are whole numbers that follow from the sizes of tensors.
std::optional<Shape> known_sizes(Value x);

/// The same, with a new symbol in `range` for each element that depends on data.
Shape read_sizes(Builder& b, Value x, Range range = {});

/// What a 0 in a reshape's target stands for: the size of the operand's axis at that place, counted from the end.
/// A -1 is inferred.
Value reshape_to(Builder& b, Value x, Value target);

/// From `start` in steps to before `end`. All three have one element, and may be floats.
Value range(Builder& b, Value start, Value end, Value step);

}  // namespace transom::coreml
