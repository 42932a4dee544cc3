#pragma once

#include <cstddef>
#include <cstdint>

namespace transom {

inline size_t hash_combine(size_t seed, size_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15ULL;
  return (mixed ^ (mixed >> 29)) + seed;
}

/// Lets unordered containers hold any type with a `hash()` member.
struct MemberHash {
  template <class T>
  size_t operator()(const T& value) const {
    return value.hash();
  }
};

}  // namespace transom
