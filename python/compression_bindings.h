#pragma once

#include <nanobind/nanobind.h>

namespace transom {

/// What `transom.optimize.coreml` stands on.
void define_compression(nanobind::module_& module);

}  // namespace transom
