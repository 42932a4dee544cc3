#include "formats/onnx/schema.h"

#include <algorithm>

#include "support/error.h"

namespace transom::onnx {
namespace {

// In the order of DType.
constexpr int64_t kDTypeCodes[] = {9, 2, 3, 5, 6, 7, 10, 16, 1, 11, 14, 15, 4, 12, 13};
constexpr NarrowType kNarrowTypes[] = {{21, 4, DType::u8}, {22, 4, DType::i8}, {25, 2, DType::u8}, {26, 2, DType::i8}};
constexpr int64_t kStringCode = 8;
constexpr int64_t kFirstSmallFloatCode = 17;
constexpr int64_t kLastSmallFloatCode = 24;

constexpr UnaryName kUnaryNames[] = {
    {UnaryFn::neg, "Neg", true},
    {UnaryFn::abs, "Abs", true},
    {UnaryFn::sign, "Sign", true},
    {UnaryFn::floor, "Floor", true},
    {UnaryFn::ceil, "Ceil", true},
    {UnaryFn::round, "Round", true},
    {UnaryFn::sqrt, "Sqrt", true},
    {UnaryFn::exp, "Exp", true},
    {UnaryFn::log, "Log", true},
    {UnaryFn::sin, "Sin", true},
    {UnaryFn::cos, "Cos", false},
    {UnaryFn::tan, "Tan", false},
    {UnaryFn::asin, "Asin", false},
    {UnaryFn::acos, "Acos", false},
    {UnaryFn::atan, "Atan", false},
    {UnaryFn::sinh, "Sinh", false},
    {UnaryFn::cosh, "Cosh", false},
    {UnaryFn::tanh, "Tanh", true},
    {UnaryFn::asinh, "Asinh", false},
    {UnaryFn::acosh, "Acosh", false},
    {UnaryFn::atanh, "Atanh", false},
    {UnaryFn::erf, "Erf", false},
    {UnaryFn::relu, "Relu", true},
    {UnaryFn::sigmoid, "Sigmoid", true},
    {UnaryFn::softplus, "Softplus", false},
    {UnaryFn::logical_not, "Not", true},
    {UnaryFn::is_nan, "IsNaN", true},
};

constexpr BinaryName kBinaryNames[] = {
    {BinaryFn::add, "Add"},
    {BinaryFn::sub, "Sub"},
    {BinaryFn::mul, "Mul"},
    {BinaryFn::pow, "Pow"},
    {BinaryFn::min, "Min"},
    {BinaryFn::max, "Max"},
    {BinaryFn::equal, "Equal", "Equal"},
    {BinaryFn::less, "Less"},
    {BinaryFn::less_equal, "LessOrEqual"},
    {BinaryFn::bit_and, "BitwiseAnd", "And"},
    {BinaryFn::bit_or, "BitwiseOr", "Or"},
    {BinaryFn::bit_xor, "BitwiseXor", "Xor"},
};

}  // namespace

int64_t dtype_code(DType dtype) { return kDTypeCodes[static_cast<size_t>(dtype)]; }

DType dtype_of(int64_t code) {
  const auto* found = std::ranges::find(kDTypeCodes, code);
  if (found != std::end(kDTypeCodes)) return static_cast<DType>(found - kDTypeCodes);
  check(code != kStringCode, "strings are not supported");
  if (const NarrowType* narrow = narrow_type(code))
    fail("{}-bit integers are only supported as weights and between quantization ops", narrow->bits);
  check(code < kFirstSmallFloatCode || code > kLastSmallFloatCode, "floats of 8 bits or fewer are not supported");
  fail("the element type with code {} is not supported", code);
}

IntegerLimits NarrowType::limits() const {
  const int64_t lowest = is_unsigned(holder) ? 0 : -(int64_t{1} << (bits - 1));
  return {lowest, lowest + (int64_t{1} << bits) - 1};
}

const NarrowType* narrow_type(int64_t code) {
  const auto* found = std::ranges::find(kNarrowTypes, code, &NarrowType::code);
  return found == std::end(kNarrowTypes) ? nullptr : found;
}

std::span<const UnaryName> unary_names() { return kUnaryNames; }

std::span<const BinaryName> binary_names() { return kBinaryNames; }

}  // namespace transom::onnx
