#pragma once

#include "formats/coreml/network/network.h"
#include "formats/violation.h"
#include "ir/program.h"

namespace transom::coreml::nn {

/// A layer that is given a shape on which a device fails is added to `violations`, and is an error.
Program read(const Network& network, const InputRequests& requests, std::vector<Violation>& violations);

}  // namespace transom::coreml::nn
