#pragma once

#include "train/stage.h"

// The processes that an MPI launcher started together. Any other process is alone, and never loads MPI.
namespace transom::train::ranks {

int own();
int count();

// All ranks have to call these in the same order, with slots of the same names and types. Where one does not, or has
// ended, the others fail.

/// Gives every rank the tensors of the first.
void share_first(Slots& slots);
/// Gives every rank the weighted mean of each tensor that is not of integers.
void average(Slots& slots, double weight);

}  // namespace transom::train::ranks
