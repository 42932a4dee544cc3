#pragma once

#include <span>

#include "ops/control.h"
#include "ops/detection.h"
#include "ops/elementwise.h"
#include "ops/fourier.h"
#include "ops/indexing.h"
#include "ops/layout.h"
#include "ops/normalize.h"
#include "ops/products.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/sampling.h"
#include "ops/sources.h"
#include "ops/windows.h"

namespace transom {

/// Every kind of op. The list is explicit because static libraries drop objects that register themselves.
std::span<const OpDefinition* const> all_ops();

/// One op for each name that the text form has, with default attributes.
std::vector<Op> all_named_ops();

/// Whether the operand at `index` holds data, as opposed to indices or a condition.
bool is_data_operand(const Op& op, size_t index);

bool is_elementwise(const Op& op);

/// Whether the op's results are copies of its data operands' elements, so that it works alike on any type.
bool only_moves_data(const Op& op);

}  // namespace transom
