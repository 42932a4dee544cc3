#pragma once

#include <complex>
#include <string>
#include <variant>
#include <vector>

#include "formats/torch/aten/alias.h"

namespace transom::torch {

/// A Python float that is only known at run time.
struct SymbolicFloat {
  Value value;  ///< a float64 scalar
};

/// Anything that an ATen op takes or returns. A Python int is a `Dim`, and a tuple is a list.
class Argument {
 public:
  using List = std::vector<Argument>;
  using Held = std::variant<std::monostate, bool, Condition, Dim, double, SymbolicFloat, std::complex<double>,
                            std::string, DType, TensorRef, List>;

  Argument() = default;
  template <class T>
  static Argument of(T held) {
    Argument argument;
    argument.held_ = std::move(held);
    return argument;
  }
  /// A tensor with memory of its own.
  Argument(Value value) : Argument(TensorRef(value)) {}
  Argument(TensorRef tensor);
  Argument(const Values& values) : Argument(List(values.begin(), values.end())) {}
  Argument(List list);
  Argument(const Argument&);
  Argument(Argument&&) noexcept;
  Argument& operator=(const Argument&);
  Argument& operator=(Argument&&) noexcept;
  ~Argument();

  template <class T>
  const T* as() const {
    return std::get_if<T>(&held_);
  }
  bool is_none() const { return as<std::monostate>() != nullptr; }
  bool is_tensor() const { return as<TensorRef>() != nullptr; }
  bool is_list() const { return as<List>() != nullptr; }
  /// A Python bool, int, float or complex.
  bool is_number() const { return !is_none() && !is_tensor() && !is_list() && !as<std::string>() && !as<DType>(); }

  /// "a tensor", "an int", ...
  std::string_view kind_name() const;

  // Each fails if the argument is of another kind.
  const TensorRef& tensor() const;
  const List& list() const;
  Dim size() const;
  double number() const;
  Condition condition() const;
  /// TorchScript names a dtype by its number.
  DType named_dtype() const;

  /// The dtype of a tensor, or the widest dtype of a Python number's kind.
  DType dtype() const;
  /// A tensor's contents or a Python number, in that dtype.
  Value to_value(Builder& b, DType dtype) const;

 private:
  [[noreturn]] void is_not(std::string_view wanted) const;

  Held held_;
};

/// PyTorch's own numbering of dtypes, which is TorchScript's too.
DType dtype_from_code(int64_t code);
int64_t code_of(DType dtype);

DType promote_types(DType a, DType b);

/// PyTorch's `result_type`: Python numbers and tensors of rank 0 only count if they are of a higher kind.
DType result_type(const Argument::List& operands);

/// Integers and bools become the default float type.
inline DType inexact(DType dtype) { return is_inexact(dtype) ? dtype : DType::f32; }

}  // namespace transom::torch
