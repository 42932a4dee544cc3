// A tensor that is stored in another order than its shape says.
//
// Each axis is a product of factors, as a number is made of digits. A layout lists the factors in the order in which
// they are stored, and says which of them make up each stored axis, or slot. Transposing or reshaping a view only
// changes that list, so a chain of such ops costs nothing until somebody needs the elements in a particular order.
#pragma once

#include "ir/builder.h"

namespace transom::engine {

struct Factor {
  /// Never a literal 1.
  Dim size;
  int64_t axis = 0;
  /// Among the factors of its axis, from the outermost.
  int64_t digit = 0;
  int64_t slot = 0;
};

struct Layout {
  Shape shape;
  /// In stored order.
  std::vector<Factor> factors;
  int64_t slot_count = 0;

  /// Each axis goes whole into its slot. Those of one slot keep their order.
  static Layout of(const Shape& shape, const Ints& slots, int64_t slot_count);

  Shape stored_shape() const;
  /// Where the axis' factors are, without repeats.
  Ints slots_of(int64_t axis) const;
  /// Whether the slot has the axes from `first` to before `end`, in their order, and nothing else.
  bool holds_exactly(int64_t slot, int64_t first, int64_t end) const;

  /// With one factor for the axis, unless its factors lie apart.
  std::optional<Layout> joined(int64_t axis) const;
  /// For a tensor of the same rank. An axis of another size must have at most one factor, unless it becomes 1.
  Layout resized(const Shape& other) const;
  /// With a new slot wherever `parts` holds of two neighbours. Empty slots are dropped to stay at four.
  Layout separated(FunctionRef<bool(const Factor&, const Factor&)> parts) const;
};

struct View {
  /// Of the layout's stored shape.
  Value stored;
  Layout layout;

  static View of(Value x);

  const Shape& shape() const { return layout.shape; }
  View transposed(const Ints& perm) const;
  /// It only builds something if the new axes cut across the factors.
  View reshaped(Builder& b, const Shape& shape) const;

  /// The tensor itself.
  Value value(Builder& b) const;
  /// Its elements as another layout of the same shape stores them.
  Value stored_as(Builder& b, const Layout& wanted) const;
};

}  // namespace transom::engine
