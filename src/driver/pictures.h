#pragma once

#include "ir/program.h"

namespace transom {

/// See `Model::with_pictures_resized`.
NamedTensors resize_pictures(const Program& program, NamedTensors inputs, Resizing how);

}  // namespace transom
