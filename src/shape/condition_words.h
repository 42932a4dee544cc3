#pragma once

#include <string>

#include "shape/condition.h"

namespace transom {

/// The condition as a person would state it, in a clause without a final stop: "length must be a multiple of 8".
std::string in_words(const Condition& condition);

}  // namespace transom
