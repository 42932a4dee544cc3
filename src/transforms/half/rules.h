#pragma once

#include <string_view>

#include "transforms/half/magnitudes.h"

namespace transom::half {

/// Why an op stays in float32.
enum class Reason : uint8_t {
  none,
  overflow,
  underflow,
  drift,       ///< float16's rounding grows too large on the way to the outputs
  selected,    ///< by the user
  angle,       ///< leads to a sine or a cosine
  coordinate,  ///< leads to a place in an image, or to a whole number
  decision,    ///< leads to a comparison or an order
  logarithm,
  whole,  ///< holds whole numbers that float16 cannot count to
  mask,
  offset,  ///< takes a large offset off an input
  source,  ///< the source itself casts it up
};

/// As reports spell it.
std::string_view name_of(Reason reason);

/// The ops that need float32 in ways that no sample shows reliably, by the id of their first value.
std::vector<Reason> find_precise_ops(const Graph& graph, const Marks& marks, const Roles& roles,
                                     const Magnitudes& magnitudes);

}  // namespace transom::half
