#pragma once

#include <string>
#include <string_view>

namespace transom::fuzz {

/// Changes one entry of a bundle, mostly so that its syntax stays whole: a field of a protobuf message, or a word of
/// a text. Plain changes of bytes rarely get past the first parser.
std::string mutate(std::string_view input, unsigned seed);

}  // namespace transom::fuzz
