#pragma once

#include "formats/coreai/read/call.h"
#include "formats/coreai/read/entry_points.h"
#include "ir/inputs.h"
#include "ir/program.h"

namespace transom::coreai {

/// Several variants become one graph, which branches on the shapes of its inputs.
Program read(const Package& package, const EntryPoint& entry, const InputRequests& requests,
             Meaning meaning = Meaning::name);

std::vector<std::string> supported_ops();

}  // namespace transom::coreai
