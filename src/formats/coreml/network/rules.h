#pragma once

#include "formats/coreml/network/network.h"
#include "formats/violation.h"
#include "ir/graph.h"

namespace transom::coreml::nn {

/// The rules that the layers show by themselves.
std::vector<Violation> check_structure(const Network& network);

/// The rules on what a layer is given. A file does not declare its blobs' shapes, which is why Apple's validator
/// misses these and a device fails only when it predicts. So the reader calls this as it works them out.
std::optional<Violation> check_shapes(const Message& layer, const Values& inputs);

}  // namespace transom::coreml::nn
