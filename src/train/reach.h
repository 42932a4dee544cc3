#pragma once

#include "ir/builder.h"

namespace transom::train {

/// For each weight that `loss` only reads inside branches or loops, a bool scalar that says whether it does read it.
/// It is absent for the others.
Values find_conditional_reads(Builder& b, Value loss, const Values& weights);

}  // namespace transom::train
