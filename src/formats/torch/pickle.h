#pragma once

#include <deque>
#include <map>
#include <string_view>
#include <vector>

#include "formats/torch/storage.h"

namespace transom::torch {

/// A pickle of protocol 2, as plain data. Nothing is imported or called: a global is only its name, and a call is
/// only its function and arguments.
class Pickle {
 public:
  struct Object {
    enum class Kind : uint8_t { none, boolean, integer, real, text, tuple, list, dict, global, call, persistent };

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
  /// The name of every global that it mentions.
  std::vector<std::string> globals() const;

 private:
  class Machine;

  std::deque<Object> objects_;
  Object* root_ = nullptr;
};

struct PickledTensor {
  /// From the arguments of `_rebuild_tensor_v2`, or the integers from those of `_rebuild_qtensor`.
  explicit PickledTensor(const Pickle::Object& arguments);
  /// `folder` holds the storages of that pickle.
  Tensor read(const Archive& archive, const std::string& folder) const;

  std::string storage;
  DType dtype;
  Ints shape;
  Layout layout;
  bool requires_gradient;
};

/// The entries of a pickled dict, such as a `state_dict`. One that is not a plain tensor or parameter has no value.
std::map<std::string, std::optional<PickledTensor>> named_tensors(const Pickle& pickle);

/// The tensors in a file from `torch.save`, in the order in which they are nested.
Tensors read_saved_tensors(const Bytes& file);

}  // namespace transom::torch
