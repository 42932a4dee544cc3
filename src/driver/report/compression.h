#pragma once

#include "transom/compression.h"

namespace transom {

/// The part of a page that tells what was saved and what it cost.
std::string compression_html(const CompressionReport& report);

}  // namespace transom
