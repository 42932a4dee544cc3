#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace transom {

/// The CRC-32 of zip and PNG. It runs at about the speed at which memory is read, so that weights can be checked.
/// `owner` is told that they were streamed: see `note_streamed`.
uint32_t checksum_of(std::string_view bytes, const std::shared_ptr<const void>& owner = {});

}  // namespace transom
