#pragma once

#include <deque>
#include <string_view>
#include <vector>

#include "formats/torch/storage.h"

namespace transom::torch {

/// A pickle of protocol 2, as plain data. Nothing is imported or called: a global is only its name, and a call is
/// only its function and arguments.
class Pickle {
 public:
  struct Object {
    enum class Kind : uint8_t { none, integer, real, text, sequence, dict, global, call, persistent };

    Kind kind = Kind::none;
    int64_t integer = 0;
    double real = 0;
    std::string text;  ///< also a global's dotted name
    /// A sequence's elements; a dict's keys and values in turn; a call's function and arguments, then any entries
    /// that were set on its result.
    std::vector<Object*> items;

    const Object& operator[](size_t index) const;
  };

  explicit Pickle(const Bytes& bytes);
  const Object& root() const { return *root_; }

 private:
  class Machine;

  std::deque<Object> objects_;
  Object* root_ = nullptr;
};

/// The tensors in a file from `torch.save`, in the order in which they are nested.
Tensors read_saved_tensors(const Bytes& file);

}  // namespace transom::torch
