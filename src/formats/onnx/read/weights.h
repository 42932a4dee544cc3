#pragma once

#include <unordered_map>

#include "compose/training.h"
#include "formats/onnx/read/body.h"
#include "formats/onnx/read/datum.h"

namespace transom::onnx {

/// Turns the initializers among `values` that are weights into variables. ONNX does not say which those are, so they
/// are the floats that no op takes as a setting, such as the scales of a Resize. A scalar only counts on request.
void keep_weights(compose::Training& training, const Body& body, std::unordered_map<std::string_view, Datum>& values);

}  // namespace transom::onnx
