#pragma once

#include <string>
#include <vector>

#include "support/bytes.h"

namespace transom::coreai::bytecode {

/// An attribute or a type, whether the file has it as bytes or as text. Its kind says which fields count.
struct Entry {
  uint64_t kind = 0;
  /// A string, a name or a symbol.
  std::string_view text;
  /// An integer or an enum; sizes; a source's line; how many of a function's parts are its results.
  std::vector<int64_t> numbers;
  double real = 0;
  /// Of an integer.
  int bits = 0;
  /// What it holds. A function has its results first.
  std::vector<const Entry*> parts;
  /// Of data. A resource has elements of less than a byte packed.
  Bytes bytes;
  bool is_splat = false;

  /// These fail if it is of another kind, or lacks that part.
  const Entry& expect(uint64_t wanted) const;
  const Entry& part(size_t index) const;
  int64_t number(size_t index = 0) const;
  /// The value of the named attribute among its parts that has this name, or null.
  const Entry* find(std::string_view name) const;
};

}  // namespace transom::coreai::bytecode
