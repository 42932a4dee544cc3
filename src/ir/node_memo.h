#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace transom {

/// The nodes that a builder was asked for, and the values that came of each.
///
/// It lies in three arrays. A table of linked entries would be freed in the order of their hashes, and the next pass
/// would then build its graph all over the heap.
class NodeMemo {
 public:
  static size_t hash_of(const Node& node);

  std::optional<Values> find(const Node& node, size_t hash) const;
  void add(const Node& node, size_t hash, const Values& results);

 private:
  /// Its operands and then its results follow each other in `values_`.
  struct Entry {
    Op op;
    size_t first_operand;
    size_t first_result;
    size_t end;
  };

  struct Slot {
    uint32_t hash = 0;
    uint32_t number = 0;  ///< of the entry, from 1; 0 if the slot is free
  };

  size_t slot_at(size_t position) const { return position & (slots_.size() - 1); }
  void place(Slot slot);

  std::vector<Entry> entries_;
  Values values_;
  std::vector<Slot> slots_ = std::vector<Slot>(16);  ///< a power of two, and at most half full
};

}  // namespace transom
