#pragma once

#include "ir/ops/cells.h"

namespace transom::compose {

/// A weight or bias with its gates in the order of `Cell`. `order[i]` is where `stacked` has gate i.
Value reorder_gates(Builder& b, Value stacked, const Ints& order);

/// Runs one direction of a layer over x, which is [steps, batch, features], from the hidden state and an LSTM's cell
/// state, which are [batch, width] or absent for zeros.
///
/// Gives the hidden state at every step, in the order of x, and then the last states. With `lengths`, a sequence ends
/// (or in reverse, starts) at its own length, and its outputs beyond that are zeros.
Values recur(Builder& b, const RecurrentLayer& layer, Value x, Values state, bool reverse = false, Value lengths = {});

/// Reverses the first `lengths[n]` steps of sequence n in [steps, batch, ...].
Value reverse_sequences(Builder& b, Value x, Value lengths);

}  // namespace transom::compose
