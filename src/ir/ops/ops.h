#pragma once

#include <span>

#include "ir/ops/control.h"
#include "ir/ops/detection.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/fourier.h"
#include "ir/ops/indexing.h"
#include "ir/ops/layout.h"
#include "ir/ops/normalize.h"
#include "ir/ops/products.h"
#include "ir/ops/quantize.h"
#include "ir/ops/recurrent.h"
#include "ir/ops/reduce.h"
#include "ir/ops/sampling.h"
#include "ir/ops/sources.h"
#include "ir/ops/windows.h"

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
