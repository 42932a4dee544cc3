// The values that TorchScript code works on while it is read.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "formats/torch/aten/argument.h"
#include "formats/torch/script/syntax.h"

namespace transom::torch::script {

struct Container;

/// A name that is not a variable: an op, a function, a class, or a prefix of one.
struct Global {
  std::string name;
};

/// A value that the graph cannot hold. That is only an error once it is used.
struct Unknown {
  /// Empty for TorchScript's `uninitialized`, which by its own analysis is never used.
  std::string reason;
};

class Object {
 public:
  /// None.
  Object() = default;
  /// Never a list: those can change, and so are containers.
  Object(Argument plain) : held_(std::move(plain)) {}
  Object(Container& container) : held_(&container) {}
  Object(Global global) : held_(std::move(global)) {}
  Object(Unknown unknown) : held_(std::move(unknown)) {}

  template <class T>
  static Object of(T value) {
    return Argument::of(std::move(value));
  }

  // Each is null if the object is something else.
  const Argument* as_plain() const { return std::get_if<Argument>(&held_); }
  const TensorRef* as_tensor() const { return as_plain() != nullptr ? as_plain()->as<TensorRef>() : nullptr; }
  const std::string* as_text() const { return as_plain() != nullptr ? as_plain()->as<std::string>() : nullptr; }
  Container* as_container() const;
  const Global* as_global() const { return std::get_if<Global>(&held_); }
  const Unknown* as_unknown() const { return std::get_if<Unknown>(&held_); }

  bool is_none() const { return as_plain() != nullptr && as_plain()->is_none(); }
  bool is_number() const { return as_plain() != nullptr && as_plain()->is_number(); }
  bool is_uninitialized() const { return as_unknown() != nullptr && as_unknown()->reason.empty(); }

  // Each fails if the object is something else.
  const Argument& plain() const;
  const std::string& text() const;
  Container& container() const;
  int64_t integer() const { return plain().size().value(); }

  /// As an op takes it, with lists and tuples copied.
  Argument to_argument() const;

 private:
  [[noreturn]] void is_not(std::string_view wanted) const;

  std::variant<Argument, Container*, Global, Unknown> held_;
};

using Objects = std::vector<Object>;

/// Whether both are one object, or equal numbers or strings.
bool is_same(const Object& a, const Object& b);

struct Container {
  enum class Kind : uint8_t {
    tuple,
    list,
    dict,       ///< `items` holds keys and values in turn
    rows,       ///< a list of flexible length: the slices along the first axis of the tensor in `items[0]`
    additions,  ///< a list inside a loop that extends it, with only what this round has added
    either,     ///< `items[1]` if the bool `items[0]` is true, and else `items[2]`, which is of another type
    instance,   ///< of a class, or the variables of a call
  };

  Kind kind = Kind::tuple;
  Objects items;
  std::map<std::string, Object, std::less<>> fields;
  const Class* type = nullptr;  ///< of an instance or a named tuple
  std::string path;             ///< of a module, from the root
  std::string why_unreadable;
  std::string why_read_only;

  const Objects& sequence() const;
  Objects& sequence_to_change();
};

/// Owns the containers, which can refer to each other in cycles.
class Heap {
 public:
  Container& add(Container container);
  Container& list(Objects items) { return add({Container::Kind::list, std::move(items)}); }
  Container& tuple(Objects items) { return add({Container::Kind::tuple, std::move(items)}); }
  /// An op's result, with its lists as containers.
  Object adopt(const Argument& result);

  /// Counts work against a limit, so that no code in a file can run or grow without end.
  void spend(size_t steps);

 private:
  std::deque<Container> containers_;
  size_t spent_ = 0;
};

}  // namespace transom::torch::script
