#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/torch/aten/argument.h"

namespace transom::torch {

/// What the file says about a call's result, where it says anything.
struct ResultHints {
  std::optional<Strides> strides;
  Range range;        ///< of an int
  int64_t count = 0;  ///< of a list
  /// Whether an op that returns its operand or a copy is known to do the former.
  bool shares_memory = false;
};

/// The arguments of one ATen call, by name, with the defaults filled in.
/// It notes which were looked at, so that none can be ignored by accident.
class Call {
 public:
  struct Parameter {
    std::string_view name;
    Argument value;
    /// Given by the caller, able to change the result, and not yet looked at.
    bool unread = false;
  };

  Call(Builder& builder, std::vector<Parameter> parameters, ResultHints hints)
      : b(builder), parameters_(std::move(parameters)), hints_(std::move(hints)) {}

  const Argument& operator[](std::string_view name);
  const Argument& at(size_t position) { return (*this)[parameters_.at(position).name]; }
  /// Whether the op has this parameter, and it is not None.
  bool has(std::string_view name);

  /// The first argument, whatever its name.
  const TensorRef& self_ref() { return at(0).tensor(); }
  Value self() { return self_ref().read(b); }

  Value tensor(std::string_view name);
  /// Absent for None.
  Value optional_tensor(std::string_view name) { return has(name) ? tensor(name) : Value(); }
  /// A tensor or a Python number, in that dtype.
  Value operand(std::string_view name, DType dtype);
  /// A list of tensors, promoted to one dtype.
  Values tensors(std::string_view name);

  Dim size(std::string_view name);
  std::optional<Dim> optional_size(std::string_view name) {
    return has(name) ? std::optional(size(name)) : std::nullopt;
  }
  /// A list of ints, or one int as a list.
  Shape sizes(std::string_view name);
  int64_t integer(std::string_view name) { return size(name).value(); }
  Ints integers(std::string_view name) { return sizes(name).values(); }
  /// One entry for each of `count` axes. A single entry serves them all.
  Ints per_axis(std::string_view name, int64_t count);
  /// A tensor of rank 0 counts as having one axis, as in PyTorch.
  int64_t axis(std::string_view name, int64_t rank) { return wrap_axis(integer(name), std::max<int64_t>(rank, 1)); }
  double number(std::string_view name);
  bool flag(std::string_view name) { return integer(name) != 0; }
  const std::string& text(std::string_view name);
  /// The `dtype` argument, if it is given.
  DType dtype_or(DType fallback);

  const ResultHints& hints() const { return hints_; }
  void expect_all_read() const;

  Builder& b;

 private:
  template <class Convert>
  auto converted(std::string_view name, const Convert& convert);

  std::vector<Parameter> parameters_;
  ResultHints hints_;
};

}  // namespace transom::torch
