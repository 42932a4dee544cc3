#pragma once

#include <optional>
#include <string_view>

#include <fmt/format.h>

#include "support/text.h"
#include "transom/tensor.h"

namespace transom {

/// Ordered so that each kind can hold the ones before it.
enum class DKind : uint8_t { boolean, integer, floating, complex };

DKind kind_of(DType dtype);
size_t byte_width(DType dtype);

inline bool is_integer(DType dtype) { return kind_of(dtype) == DKind::integer; }
inline bool is_unsigned(DType dtype) { return dtype == DType::u8 || dtype >= DType::u16; }
inline bool is_float(DType dtype) { return kind_of(dtype) == DKind::floating; }
inline bool is_complex(DType dtype) { return kind_of(dtype) == DKind::complex; }
/// Floating or complex.
inline bool is_inexact(DType dtype) { return kind_of(dtype) >= DKind::floating; }

/// The type of a complex number's parts; any other type is its own.
DType real_dtype(DType dtype);
DType complex_dtype(DType dtype);

/// The least and greatest value of an integer type. Arithmetic is done in int64, so that also bounds uint64.
struct IntegerLimits {
  int64_t lowest;
  int64_t highest;
  bool contains(int64_t value) const { return lowest <= value && value <= highest; }
};
IntegerLimits integer_limits(DType dtype);

/// As in the text form of graphs: "f32".
std::string_view short_name(DType dtype);
/// As in NumPy: "float32".
std::string_view long_name(DType dtype);
/// Takes either name.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace transom

template <>
struct fmt::formatter<transom::DType> : transom::PlainFormatter {
  static auto format(transom::DType dtype, fmt::format_context& context) {
    return write(transom::long_name(dtype), context);
  }
};
