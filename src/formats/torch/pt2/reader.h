#pragma once

#include "ir/inputs.h"
#include "ir/program.h"
#include "support/bytes.h"

namespace transom::torch {

/// Reads a program saved by `torch.export.save`, in any of its dialects. Weights stay in `file`.
Program read_pt2(const Bytes& file, const InputRequests& requests);

}  // namespace transom::torch
