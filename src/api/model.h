#pragma once

#include "formats/format.h"
#include "transom/transom.h"

namespace transom {

/// `load` for a model that is open already.
Model load_source(const ModelSource& source, const std::string& function);

}  // namespace transom
