#pragma once

#include <cstdint>

// What a file may ask for. Each limit is above what real models need, and is checked before the work that it bounds.
// docs/files.md lists them.
namespace transom::limits {

/// The entries of a zip archive may inflate to so many bytes, or to so many times the archive's size if that is more.
constexpr uint64_t kInflatedBytes = uint64_t{1} << 30;
constexpr uint64_t kInflationRatio = 20;

}  // namespace transom::limits
