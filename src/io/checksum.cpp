#include "io/checksum.h"

#include <vector>

#include <libdeflate.h>
#include <zlib.h>

#include "support/bytes.h"
#include "support/parallel.h"

namespace transom {

uint32_t checksum_of(std::string_view bytes, const std::shared_ptr<const void>& owner) {
  constexpr size_t kPiece = 1 << 18;
  const auto piece = [&](size_t index) { return bytes.substr(index * kPiece, kPiece); };
  std::vector<uint32_t> checksums((bytes.size() + kPiece - 1) / kPiece);
  parallel_for(std::ssize(checksums), kPiece, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      checksums[i] = libdeflate_crc32(0, piece(i).data(), piece(i).size());
      note_streamed(owner, piece(i).size());
    }
  });
  uLong whole = 0;
  for (size_t i = 0; i < checksums.size(); ++i)
    whole = crc32_combine(whole, checksums[i], static_cast<z_off_t>(piece(i).size()));
  return static_cast<uint32_t>(whole);
}

}  // namespace transom
