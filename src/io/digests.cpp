#include "io/digests.h"

// The functions of version 1.1 need no provider to be loaded, and bring little else into a static link.
#define OPENSSL_API_COMPAT 10100
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "support/error.h"

namespace transom {

std::string sha256(const Bytes& bytes) {
  constexpr size_t kPiece = 1 << 20;
  SHA256_CTX state;
  SHA256_Init(&state);
  for (size_t start = 0; start < bytes.size(); start += kPiece) {
    const std::string_view piece = bytes.view().substr(start, kPiece);
    SHA256_Update(&state, piece.data(), piece.size());
    note_streamed(bytes.owner(), piece.size());
  }
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256_Final(reinterpret_cast<unsigned char*>(digest.data()), &state);
  return digest;
}

std::string from_base64(std::string_view text) {
  check(text.size() <= std::numeric_limits<int>::max(), "{} bytes of base64 are too many", text.size());
  std::string bytes(text.size(), '\0');
  const int count = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                    reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  const int padding = text.ends_with("==") ? 2 : text.ends_with("=") ? 1 : 0;
  check(count >= padding, "\"{:.24}\" is not base64", text);
  bytes.resize(count - padding);
  return bytes;
}

}  // namespace transom
