#pragma once

#include <cstdint>
#include <string_view>

namespace transom {

/// The CRC-32 of zip and PNG. It runs at about the speed at which memory is read, so that weights can be checked.
uint32_t checksum_of(std::string_view bytes);

}  // namespace transom
