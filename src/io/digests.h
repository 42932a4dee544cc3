#pragma once

#include <string>

#include "support/bytes.h"

namespace transom {

/// 32 raw bytes. The bytes count as streamed: see `note_streamed`.
std::string sha256(const Bytes& bytes);

std::string from_base64(std::string_view text);

}  // namespace transom
