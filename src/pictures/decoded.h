#pragma once

#include <string>

#include "support/bytes.h"
#include "transom/tensor.h"

namespace transom {

/// A picture as its file stores it.
struct DecodedPicture {
  /// Bytes of height x width x channels.
  Tensor pixels;
  /// Starts with `kExifMark`, or is empty.
  std::string exif;
};

constexpr std::string_view kExifMark("Exif\0\0", 6);

DecodedPicture decode_png(const Bytes& file);
DecodedPicture decode_jpeg(const Bytes& file);

/// Fails beyond the limit on pixels.
void expect_modest_size(int64_t width, int64_t height);

}  // namespace transom
