#pragma once

#include "base/json.h"
#include "transom/options.h"

namespace transom {

/// The plain options of a conversion, which cross from Python as JSON with the members' own names.
ConvertOptions options_in(const Json& json);

}  // namespace transom
