#include "tensor/half.h"

#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

// Highway is not used here, since where it has no instruction for these, its conversions do not round.
namespace transom {
namespace {

// Each of these converts as many elements as the processor's instructions take, and returns that number.
#if defined(__x86_64__)

constexpr size_t kLanes = 8;

[[gnu::target("avx,f16c")]] size_t narrow_vectors(const float* from, Half* to, size_t count) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
  return i;
}

[[gnu::target("avx,f16c")]] size_t widen_vectors(const Half* from, float* to, size_t count) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
  return i;
}

/// Every processor with AVX2 has F16C, which older compilers cannot ask for.
bool has_instructions() { return __builtin_cpu_supports("avx2"); }

#elif defined(__aarch64__)

size_t narrow_vectors(const float* from, Half* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const auto half = static_cast<__fp16>(from[i]);
    std::memcpy(static_cast<void*>(to + i), &half, sizeof(half));
  }
  return count;
}

size_t widen_vectors(const Half* from, float* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    __fp16 half;
    std::memcpy(&half, from + i, sizeof(half));
    to[i] = half;
  }
  return count;
}

bool has_instructions() { return true; }

#else

size_t narrow_vectors(const float* /*from*/, Half* /*to*/, size_t /*count*/) { return 0; }
size_t widen_vectors(const Half* /*from*/, float* /*to*/, size_t /*count*/) { return 0; }
bool has_instructions() { return false; }

#endif

}  // namespace

void narrow_to_halves(const float* from, Half* to, size_t count) {
  for (size_t i = has_instructions() ? narrow_vectors(from, to, count) : 0; i < count; ++i) to[i] = Half(from[i]);
}

void widen_halves(const Half* from, float* to, size_t count) {
  for (size_t i = has_instructions() ? widen_vectors(from, to, count) : 0; i < count; ++i)
    to[i] = static_cast<float>(from[i]);
}

}  // namespace transom
