#pragma once

#include "ir/builder.h"

namespace transom::torch {

/// floor(size * factor), rounded as Python's floats would round it.
Dim floor_of_product(Builder& b, const Dim& size, double factor);

}  // namespace transom::torch
