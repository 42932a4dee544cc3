#include "formats/torch/aten/argument.h"

#include <algorithm>
#include <array>

#include "tensor/cast.h"

namespace transom::torch {
namespace {

struct DTypeCode {
  int64_t code;
  DType dtype;
};

constexpr DTypeCode kDTypeCodes[] = {
    {0, DType::u8},  {1, DType::i8},  {2, DType::i16}, {3, DType::i32},   {4, DType::i64},      {5, DType::f16},
    {6, DType::f32}, {7, DType::f64}, {9, DType::c64}, {10, DType::c128}, {11, DType::boolean}, {15, DType::bf16},
};

/// `low` is of a class of operands that counts for less than that of `high`.
DType combine_classes(DType high, DType low) {
  if (kind_of(low) <= kind_of(high)) return high;
  return is_complex(low) && is_float(high) ? complex_dtype(high) : low;
}

}  // namespace

Argument::Argument(TensorRef tensor) : held_(std::move(tensor)) {}
Argument::Argument(List list) : held_(std::move(list)) {}
Argument::Argument(const Argument&) = default;
Argument::Argument(Argument&&) noexcept = default;
Argument& Argument::operator=(const Argument&) = default;
Argument& Argument::operator=(Argument&&) noexcept = default;
Argument::~Argument() = default;

std::string_view Argument::kind_name() const {
  constexpr std::string_view kKinds[] = {
      "None",     "a bool",  "a bool that varies", "an int", "a float", "a float that varies", "a complex number",
      "a string", "a dtype", "a tensor",           "a list"};
  return kKinds[held_.index()];
}

void Argument::is_not(std::string_view wanted) const { fail("expected {}, got {}", wanted, kind_name()); }

const TensorRef& Argument::tensor() const {
  if (!is_tensor()) is_not("a tensor");
  return *as<TensorRef>();
}

const Argument::List& Argument::list() const {
  if (as<List>() == nullptr) is_not("a list");
  return *as<List>();
}

Dim Argument::size() const {
  if (const auto* size = as<Dim>()) return *size;
  if (as<bool>() == nullptr && as<Condition>() == nullptr) is_not("an int");
  return indicator(condition());
}

double Argument::number() const {
  if (const auto* number = as<double>()) return *number;
  if (as<bool>() == nullptr && as<Dim>() == nullptr) is_not("a fixed real number");
  return static_cast<double>(size().value());
}

Condition Argument::condition() const {
  if (const auto* condition = as<Condition>()) return *condition;
  if (const auto* flag = as<bool>()) return equal(*flag ? 0 : 1, 0);
  if (as<Dim>() == nullptr) is_not("a bool");
  return not_equal(size(), 0);
}

DType Argument::named_dtype() const {
  if (const auto* dtype = as<DType>()) return *dtype;
  if (as<Dim>() == nullptr) is_not("a dtype");
  return dtype_from_code(size().value());
}

DType Argument::dtype() const {
  if (is_tensor()) return tensor().type().dtype;
  if (as<bool>() != nullptr || as<Condition>() != nullptr) return DType::boolean;
  if (as<Dim>() != nullptr) return DType::i64;
  if (as<double>() != nullptr || as<SymbolicFloat>() != nullptr) return DType::f64;
  if (as<std::complex<double>>() == nullptr) is_not("a tensor or a number");
  return DType::c128;
}

Value Argument::to_value(Builder& b, DType dtype) const {
  if (is_tensor()) return b.cast(tensor().read(b), dtype);
  if (const auto* real = as<SymbolicFloat>()) return b.cast(real->value, dtype);
  if (const auto* z = as<std::complex<double>>())
    return b.constant(cast(tensor_from(DType::c128, {}, std::vector{*z}), dtype));
  return as<double>() != nullptr ? b.scalar(dtype, number()) : b.scalar(dtype, size());
}

DType dtype_from_code(int64_t code) {
  const auto* found = std::ranges::find(kDTypeCodes, code, &DTypeCode::code);
  check(found != std::end(kDTypeCodes), "the dtype with code {} (complex32, quantized or float8) is not supported",
        code);
  return found->dtype;
}

int64_t code_of(DType dtype) { return std::ranges::find(kDTypeCodes, dtype, &DTypeCode::dtype)->code; }

DType promote_types(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::u8 && b == DType::i8) return DType::i16;
  if (a == DType::f16 && b == DType::bf16) return DType::f32;
  return a == DType::f64 && is_complex(b) ? DType::c128 : b;
}

DType result_type(const Argument::List& operands) {
  // Bool is neutral, so it serves for a class without operands.
  std::array<DType, 3> by_class{DType::boolean, DType::boolean, DType::boolean};
  const auto is_number = [](const Argument& x) { return !x.is_tensor() || x.tensor().is_number(); };
  // Arithmetic that a trace records on numbers alone was Python's, in double precision.
  const bool is_pythons =
      std::ranges::all_of(operands, is_number) && std::ranges::any_of(operands, &Argument::is_tensor);
  for (const Argument& operand : operands) {
    DType dtype = operand.dtype();
    if (is_number(operand) && is_inexact(dtype) && !is_pythons) dtype = is_complex(dtype) ? DType::c64 : DType::f32;
    DType& slot = by_class[is_number(operand) ? 2 : operand.tensor().type().rank() == 0 ? 1 : 0];
    slot = promote_types(slot, dtype);
  }
  return combine_classes(by_class[0], combine_classes(by_class[1], by_class[2]));
}

}  // namespace transom::torch
