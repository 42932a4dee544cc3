#pragma once

#include <deque>
#include <span>

#include "formats/coreai/bytecode/entry.h"
#include "formats/coreai/bytecode/stream.h"

namespace transom::coreai::bytecode {

/// A file's attributes and types. Each is decoded when it is first asked for, so kinds that only serve a debugger need
/// not be known.
class EntryTable {
 public:
  struct Sources {
    Bytes file;
    std::span<const std::string_view> strings;
    std::span<const std::string_view> resources;
    StreamReader sizes;
    StreamReader contents;
  };

  explicit EntryTable(Sources sources);

  const Entry& attribute(uint64_t index) { return decoded(attributes_, index); }
  const Entry& type(uint64_t index) { return decoded(types_, index); }

 private:
  struct Slot {
    std::string_view bytes;
    bool is_text;
    const Entry* entry = nullptr;
  };

  const Entry& decoded(std::vector<Slot>& slots, uint64_t index);
  Entry decode_attribute(StreamReader& in);
  Entry decode_type(StreamReader& in);
  std::string_view string(StreamReader& in) const;
  void add_parts(Entry& entry, StreamReader& in, std::vector<Slot>& slots, size_t count);

  Sources sources_;
  std::vector<Slot> attributes_;
  std::vector<Slot> types_;
  std::deque<Entry> entries_;
  int depth_ = 0;
};

}  // namespace transom::coreai::bytecode
