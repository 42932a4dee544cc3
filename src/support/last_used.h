#pragma once

#include <memory>
#include <utility>

#include "support/function_ref.h"
#include "support/process_lock.h"

namespace transom {

/// Keeps what was made for the last key. No lock is held while something is made, so threads with other keys do not
/// wait, and neither does a child that is forked meanwhile.
template <class Key, class Made>
class LastUsed {
 public:
  /// A null result is not kept.
  std::shared_ptr<const Made> get(const Key& key, FunctionRef<std::shared_ptr<const Made>()> make) const {
    std::shared_ptr<const Entry> entry = current();
    if (entry != nullptr && entry->first == key) return entry->second;
    std::shared_ptr<const Made> made = make();
    if (made == nullptr) return made;
    entry = std::make_shared<const Entry>(key, made);
    const auto lock = lock_process();
    entry_.swap(entry);
    return made;
  }

 private:
  using Entry = std::pair<Key, std::shared_ptr<const Made>>;

  std::shared_ptr<const Entry> current() const {
    const auto lock = lock_process();
    return entry_;
  }

  mutable std::shared_ptr<const Entry> entry_;
};

}  // namespace transom
