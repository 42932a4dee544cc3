// Branches and loops whose course is only known at run time.
//
// Their code is run inside a region, which changes variables, lists and tensors as any code does. Comparing
// snapshots shows what changed; that is undone, and becomes the results of an `if` or a `while`.
#pragma once

#include "formats/torch/script/snapshot.h"

namespace transom::torch::script {

/// The model's code raised an exception. Unlike an `Error`, it only rules out the path that led to it.
struct Raised {
  std::string message;
};

struct World {
  Builder& b;
  Heap& heap;
  /// The variables of every call under way, and the constants.
  std::vector<Container*> roots;

  Snapshot snapshot() const { return {b, heap, roots}; }
};

/// A branch that raises becomes a guard. `when_true` is tried first, so that should be the likelier one to raise.
void run_either(World& world, const Condition& condition, FunctionRef<void()> when_true,
                FunctionRef<void()> when_false);

/// Calls `use` for each outcome of the condition of an object of the kind `either`, and joins the results.
Object on_both_sides(World& world, const Container& either, FunctionRef<Object(bool)> use);

/// The type of the items of a list, if they are all tensors of one type and there are any.
std::optional<Type> row_type(const Container& list);
/// The items of a list along a new first axis.
Value stacked_items(Builder& b, const Container& list, const Type& row, FunctionRef<Value(const TensorRef&)> read);
/// A list of flexible length with these rows.
Container list_of_rows(Value rows);

/// Runs `body` for each index below `count`.
void run_counted_loop(World& world, const Dim& count, FunctionRef<void(const Dim& index)> body);
void run_while_loop(World& world, FunctionRef<Condition()> test, FunctionRef<void()> body);

/// Whether a condition holds, as far as the ranges of the sizes tell.
Truth decide(const Builder& b, const Condition& condition);

/// The Python number of that dtype's kind that a scalar holds.
Object number_from(Builder& b, Value scalar);

/// A value of a type's dtype and rank, for a variable that has none yet on some path.
Value placeholder_for(Builder& b, const Type& type, bool keep_sizes);

}  // namespace transom::torch::script
