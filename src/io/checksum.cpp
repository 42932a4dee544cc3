#include "io/checksum.h"

#include <vector>

#include <zlib.h>

#include "support/bytes.h"
#include "support/parallel.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace transom {
namespace {

uint32_t extend(uint32_t checksum, std::string_view bytes) {
  if (bytes.empty()) return checksum;
  return static_cast<uint32_t>(crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

#if defined(__x86_64__)

constexpr size_t kLanes = 8;
constexpr size_t kRow = kLanes * sizeof(__m128i);

/// x^n modulo the CRC's polynomial, with its bits reversed and placed as the carry-less product needs them.
consteval int64_t power_of_x(size_t n) {
  uint32_t power = 1U << 31;
  for (size_t i = 0; i < n; ++i) power = (power >> 1) ^ ((power & 1) != 0 ? 0xedb88320 : 0);
  return int64_t{power} << 1;
}

/// Multiplying a row by x^(its length) moves it onto the next one and leaves the remainder as it is. So all whole
/// rows fold into one, and zlib does the rest.
[[gnu::target("pclmul")]] uint32_t checksum_by_folding(std::string_view bytes) {
  const __m128i shift = _mm_set_epi64x(power_of_x(8 * kRow - 32), power_of_x(8 * kRow + 32));
  const auto* next = reinterpret_cast<const __m128i*>(bytes.data());
  __m128i row[kLanes];
  for (__m128i& lane : row) lane = _mm_loadu_si128(next++);
  row[0] = _mm_xor_si128(row[0], _mm_cvtsi32_si128(-1));  // The CRC starts from all ones.
  for (bytes.remove_prefix(kRow); bytes.size() >= kRow; bytes.remove_prefix(kRow)) {
    for (__m128i& lane : row) {
      const __m128i moved =
          _mm_xor_si128(_mm_clmulepi64_si128(lane, shift, 0x00), _mm_clmulepi64_si128(lane, shift, 0x11));
      lane = _mm_xor_si128(moved, _mm_loadu_si128(next++));
    }
  }
  return extend(extend(~0U, {reinterpret_cast<const char*>(row), kRow}), bytes);
}

#endif

uint32_t checksum_on_one_thread(std::string_view bytes) {
#if defined(__x86_64__)
  if (bytes.size() >= kRow && __builtin_cpu_supports("pclmul")) return checksum_by_folding(bytes);
#endif
  return extend(0, bytes);
}

}  // namespace

uint32_t checksum_of(std::string_view bytes, const std::shared_ptr<const void>& owner) {
  constexpr size_t kPiece = 1 << 18;
  const auto piece = [&](size_t index) { return bytes.substr(index * kPiece, kPiece); };
  std::vector<uint32_t> checksums((bytes.size() + kPiece - 1) / kPiece);
  parallel_for(std::ssize(checksums), kPiece, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      checksums[i] = checksum_on_one_thread(piece(i));
      note_streamed(owner, piece(i).size());
    }
  });
  uLong whole = 0;
  for (size_t i = 0; i < checksums.size(); ++i)
    whole = crc32_combine(whole, checksums[i], static_cast<z_off_t>(piece(i).size()));
  return static_cast<uint32_t>(whole);
}

}  // namespace transom
