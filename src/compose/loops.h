#pragma once

#include "ir/builder.h"

// Loops whose values grow or shrink, and loops over rows.
namespace transom::compose {

/// The types of a loop's values, found as a fixed point. They start as those of the initial values. Where an iteration
/// changes a size, that becomes a symbol, and where it leaves the symbol's range, the range is opened at that end. So
/// each axis changes at most three times.
class CarriedTypes {
 public:
  explicit CarriedTypes(const Values& initial) : types_(types_of(initial)) {}

  const Types& types() const { return types_; }
  /// To be called in the region of the step, with its results. True if the step has to be built again.
  bool widen(Builder& b, const Values& next);
  While op() const { return {varying_}; }

 private:
  Types types_;
  Shape varying_;
};

/// Like `Builder::while_loop`, but `step` may change the sizes of the values. It is called several times.
Values varying_loop(Builder& b, const Values& initial, FunctionRef<Value(const Values&)> test,
                    FunctionRef<Values(const Values&)> step);

/// Goes along the first axis of `sequences`. `step` takes the state and a row of each, and gives the next state and
/// rows of its own. The results are the last state, and those rows stacked.
Values scan_rows(Builder& b, const Values& initial, const Values& sequences, FunctionRef<Values(const Values&)> step);

/// A loop gathers rows in a tensor that begins with one spare row, since a device has no empty constants.
struct GatheredRows {
  static Value start(Builder& b, const Type& row) { return b.full(row.dtype, row.shape.spliced(0, 0, {1}), 0); }
  static Value with(Builder& b, Value gathered, Value row) { return b.concat({gathered, b.unsqueeze(row, 0)}, 0); }
  static Value finish(Builder& b, Value gathered) { return b.slice(gathered, 0, 1, gathered.dim(0) - 1); }
};

}  // namespace transom::compose
