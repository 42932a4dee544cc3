#pragma once

#include "formats/format.h"

namespace transom::coreml {

extern const Format kMlProgram;
extern const Format kNeuralNetwork;

/// Whether the source's file is a `Model` message, which coremltools calls a spec.
inline bool has_spec(const ModelSource& source) {
  return source.format == &kMlProgram || source.format == &kNeuralNetwork;
}

}  // namespace transom::coreml
