#pragma once

#include "formats/format.h"

namespace transom::coreai {

extern const Format kFormat;

}  // namespace transom::coreai
