// The numbers of MLIR's bytecode. A varint's first byte has as many low zero bits as it has further bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "formats/coreai/bytecode/schema.h"

namespace transom::coreai::bytecode {

class StreamWriter {
 public:
  StreamWriter& byte(uint8_t value) { return raw({reinterpret_cast<const char*>(&value), 1}); }
  StreamWriter& raw(std::string_view bytes);
  StreamWriter& number(uint64_t value);
  StreamWriter& signed_number(int64_t value);
  StreamWriter& flagged(uint64_t value, bool flag) { return number(value << 1 | (flag ? 1 : 0)); }
  /// A count, and that many numbers.
  template <class Range>
  StreamWriter& list(const Range& values) {
    number(values.size());
    for (const auto value : values) number(value);
    return *this;
  }
  StreamWriter& section(Section id, const StreamWriter& contents);

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Every read is checked against the end.
class StreamReader {
 public:
  struct Flagged {
    uint64_t value;
    bool flag;
  };

  StreamReader(std::string_view bytes = {}) : rest_(bytes) {}

  bool at_end() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  uint8_t byte() { return static_cast<uint8_t>(raw(1)[0]); }
  std::string_view raw(uint64_t count);
  uint64_t number();
  int64_t signed_number();
  Flagged flagged();
  /// The length of a list whose items take a byte or more, so that it can be trusted as a size.
  size_t count();
  /// Skips to the next multiple of `alignment` from `file_start`.
  void align(uint64_t alignment, const char* file_start);
  std::pair<Section, StreamReader> section(const char* file_start);

 private:
  std::string_view rest_;
};

}  // namespace transom::coreai::bytecode
