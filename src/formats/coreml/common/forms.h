#pragma once

#include "ir/graph.h"
#include "ir/ops/layout.h"

// What the writers of both formats ask of a node, and how both spell its attributes.
namespace transom::coreml {

bool are_constants(std::span<const Value> values);
/// All operands but the first, which a device needs to be constants.
bool has_constant_parameters(const Node& node);
bool all_ones(const Ints& values);

/// The amounts are constants. Reflection and replication act on the last two axes, and no wider than those.
bool is_safe_padding(const Pad& pad, const Shape& shape);
Ints in_pairs(const Ints& before, const Ints& after);

/// A slice's bounds on every axis, with masks for those that are left open.
struct MaskedBounds {
  MaskedBounds(const Slice& slice, const Shape& whole);

  Shape begin;
  Shape end;
  Ints from_start;
  Ints to_end;
};

}  // namespace transom::coreml
