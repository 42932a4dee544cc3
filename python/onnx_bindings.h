#pragma once

#include <nanobind/nanobind.h>

namespace transom {

/// ONNX models that are held in memory, for `transom.popart`.
void define_onnx(nanobind::module_& module);

}  // namespace transom
