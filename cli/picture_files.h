#pragma once

#include "base/bytes.h"

namespace transom::cli {

bool is_picture_file(const Bytes& file);

/// Checks what the decoder does not: that a PNG or a JPEG is whole, and a PNG's checksums.
/// Returns its Exif orientation, from 1, for upright, to 8.
int check_picture(const Bytes& file);

}  // namespace transom::cli
