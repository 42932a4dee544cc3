#include "tensor/dtype.h"

#include <limits>

namespace transom {
namespace {

struct Row {
  std::string_view short_name;
  std::string_view long_name;
  DKind kind;
  size_t width;
};

// In the order of DType.
constexpr Row kRows[] = {
    {"bool", "bool", DKind::boolean, 1},     {"u8", "uint8", DKind::integer, 1},
    {"i8", "int8", DKind::integer, 1},       {"i16", "int16", DKind::integer, 2},
    {"i32", "int32", DKind::integer, 4},     {"i64", "int64", DKind::integer, 8},
    {"f16", "float16", DKind::floating, 2},  {"bf16", "bfloat16", DKind::floating, 2},
    {"f32", "float32", DKind::floating, 4},  {"f64", "float64", DKind::floating, 8},
    {"c64", "complex64", DKind::complex, 8}, {"c128", "complex128", DKind::complex, 16},
    {"u16", "uint16", DKind::integer, 2},    {"u32", "uint32", DKind::integer, 4},
    {"u64", "uint64", DKind::integer, 8},
};

const Row& row(DType dtype) { return kRows[static_cast<size_t>(dtype)]; }

}  // namespace

DKind kind_of(DType dtype) { return row(dtype).kind; }
size_t byte_width(DType dtype) { return row(dtype).width; }
std::string_view short_name(DType dtype) { return row(dtype).short_name; }
std::string_view long_name(DType dtype) { return row(dtype).long_name; }

DType real_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::c64 ? DType::f32 : DType::f64;
}

DType complex_dtype(DType dtype) { return real_dtype(dtype) == DType::f64 ? DType::c128 : DType::c64; }

IntegerLimits integer_limits(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  const int64_t highest = std::numeric_limits<int64_t>::max() >> (64 - 8 * byte_width(dtype));
  if (!is_unsigned(dtype)) return {-highest - 1, highest};
  return {0, dtype == DType::u64 ? highest : 2 * highest + 1};
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < std::size(kRows); ++i) {
    if (kRows[i].short_name == name || kRows[i].long_name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace transom
