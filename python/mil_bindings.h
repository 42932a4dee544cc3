#pragma once

#include <nanobind/nanobind.h>

namespace transom {

/// What `mb` and `register_torch_op` stand on. Python sees to it that no value outlives its builder.
void define_mil(nanobind::module_& module);

}  // namespace transom
