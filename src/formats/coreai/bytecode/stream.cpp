#include "formats/coreai/bytecode/stream.h"

#include <bit>
#include <cstring>

#include "support/bytes.h"
#include "support/error.h"

namespace transom::coreai::bytecode {

StreamWriter& StreamWriter::raw(std::string_view bytes) {
  bytes_ += bytes;
  return *this;
}

StreamWriter& StreamWriter::number(uint64_t value) {
  const int length = (static_cast<int>(std::bit_width(value | 1)) + 6) / 7;
  if (length > 8) {
    append_bytes(byte(0).bytes_, value);
    return *this;
  }
  const uint64_t marked = (value << 1 | 1) << (length - 1);
  return raw({reinterpret_cast<const char*>(&marked), static_cast<size_t>(length)});
}

StreamWriter& StreamWriter::signed_number(int64_t value) {
  return number(static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63));
}

StreamWriter& StreamWriter::section(Section id, const StreamWriter& contents) {
  return byte(static_cast<uint8_t>(id)).number(contents.bytes_.size()).raw(contents.bytes_);
}

std::string_view StreamReader::raw(uint64_t count) {
  check(count <= rest_.size(), "the program ends too early, so it is cut short or damaged; {}", kFetchAgain);
  const std::string_view bytes = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return bytes;
}

uint64_t StreamReader::number() {
  const uint8_t first = byte();
  const int further = std::countr_zero(first);
  uint64_t value = 0;
  std::memcpy(&value, raw(further).data(), further);
  return first == 0 ? value : (value << 8 | first) >> (further + 1);
}

int64_t StreamReader::signed_number() {
  const uint64_t zigzag = number();
  return static_cast<int64_t>(zigzag >> 1 ^ (0 - (zigzag & 1)));
}

StreamReader::Flagged StreamReader::flagged() {
  const uint64_t value = number();
  return {value >> 1, (value & 1) != 0};
}

size_t StreamReader::count() {
  const uint64_t value = number();
  check(value <= rest_.size(), "the program lists {} items in {} bytes, so it is damaged; {}", value, rest_.size(),
        kFetchAgain);
  return value;
}

void StreamReader::align(uint64_t alignment, const char* file_start) {
  check(std::has_single_bit(alignment), "{} is not an alignment", alignment);
  const auto position = static_cast<uint64_t>(rest_.data() - file_start);
  raw((alignment - position % alignment) % alignment);
}

std::pair<Section, StreamReader> StreamReader::section(const char* file_start) {
  const uint8_t header = byte();
  const uint8_t id = header & ~kSectionIsAligned;
  check(id < kSectionCount, "the program has a section of the unknown kind {}", id);
  const uint64_t size = number();
  if (header != id) align(number(), file_start);
  return {static_cast<Section>(id), raw(size)};
}

}  // namespace transom::coreai::bytecode
