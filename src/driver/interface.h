// Gives a model the inputs and outputs that the options ask for: images, enumerated sizes, names and classes.
#pragma once

#include "formats/model_file.h"
#include "verify/verifier.h"

namespace transom {

/// The part of the options that a reader applies.
InputRequests input_requests(const ConvertOptions& options);

/// A model as it is to be written, with its samples and its live form adapted in the same way.
struct Adapted {
  Program program;
  std::vector<NamedTensors> samples;
  Original original;
};

/// Applies the rest. `original` and `options` must outlive the result.
Adapted adapt(Program program, const ConvertOptions& options, const Writer& writer, const Original& original,
              bool has_half_states);

}  // namespace transom
