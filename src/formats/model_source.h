#pragma once

#include "formats/format.h"

namespace transom {

/// Tells the format from the content, also inside a zip archive. If it is no model, the error says what it is.
ModelSource find_model(const std::filesystem::path& path);

/// The same without looking at a checksum, for a file whose checksum this process has just computed.
ModelSource find_written_model(const std::filesystem::path& path);

}  // namespace transom
