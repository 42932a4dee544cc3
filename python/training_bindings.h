#pragma once

#include <nanobind/nanobind.h>

namespace transom {

void define_training(nanobind::module_& module);

}  // namespace transom
