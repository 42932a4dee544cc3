#pragma once

#include "formats/coreai/write/emitter.h"
#include "transforms/legalize.h"

namespace transom::coreai {

/// As the end of a slice.
constexpr int64_t kToTheEnd = std::numeric_limits<int32_t>::max();
constexpr int kMostRank = 5;

/// Whether ops may be written as composites, which those inside one may not.
enum class Nesting : uint8_t { outermost, in_composite };

Target target(Nesting nesting);
void emit_op(Emitter& out, const Node& node);

/// Of the primitive op, if there is one that does just that.
std::string_view binary_name(BinaryFn fn);

}  // namespace transom::coreai
