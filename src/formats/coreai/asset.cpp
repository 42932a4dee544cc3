#include "formats/coreai/asset.h"

#include <algorithm>

#include "support/error.h"

namespace transom::coreai {

std::span<const ElementTraits> all_elements() {
  static constexpr ElementTraits kElements[] = {
      {Element::boolean, "bool", 8, DType::boolean},
      {Element::f64, "float64", 64, DType::f64},
      {Element::f32, "float32", 32, DType::f32},
      {Element::f16, "float16", 16, DType::f16},
      {Element::bf16, "bfloat16", 16, DType::bf16},
      {Element::f8e5m2, "float8e5m2", 8, DType::f32},
      {Element::f8e4m3fn, "float8e4m3fn", 8, DType::f32},
      {Element::f4e2m1fn, "float4e2m1fn", 4, DType::f32},
      {Element::f8e8m0, "float8e8m0fnu", 8, DType::f32},
      {Element::c128, "complex_float64", 128, DType::c128},
      {Element::c64, "complex_float32", 64, DType::c64},
      {Element::c32, "complex_float16", 32, DType::c64},
      {Element::s64, "sint64", 64, DType::i64},
      {Element::s32, "sint32", 32, DType::i32},
      {Element::s16, "sint16", 16, DType::i16},
      {Element::s8, "sint8", 8, DType::i8},
      {Element::s4, "sint4", 4, DType::i8},
      {Element::s2, "sint2", 2, DType::i8},
      {Element::u64, "uint64", 64, DType::u64},
      {Element::u32, "uint32", 32, DType::u32},
      {Element::u16, "uint16", 16, DType::u16},
      {Element::u8, "uint8", 8, DType::u8},
      {Element::u6, "uint6", 6, DType::u8},
      {Element::u4, "uint4", 4, DType::u8},
      {Element::u3, "uint3", 3, DType::u8},
      {Element::u2, "uint2", 2, DType::u8},
      {Element::u1, "uint1", 1, DType::u8},
  };
  return kElements;
}

const ElementTraits& traits_of(Element element) {
  return *std::ranges::find(all_elements(), element, &ElementTraits::element);
}

Element storage_of(DType dtype) {
  if (is_float(dtype)) return dtype == DType::f16 ? Element::f16 : Element::f32;
  if (is_integer(dtype) && byte_width(dtype) >= 4) return Element::s32;
  return std::ranges::find(all_elements(), dtype, &ElementTraits::dtype)->element;
}

bool ValueType::is_fixed() const { return std::ranges::count(shape, kFlexible) == 0; }

std::string ValueType::str() const {
  if (kind == Kind::token) return "a token";
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(size == kFlexible ? "?" : std::to_string(size));
  return fmt::format("{}[{}]", kind == Kind::image ? "image" : traits_of(element).name, join(sizes));
}

ValueId Function::add_value(ValueType type) {
  types.push_back(std::move(type));
  return static_cast<ValueId>(types.size() - 1);
}

const Function* Asset::find(std::string_view name) const {
  const auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

std::span<const ModeTraits> all_modes() {
  static const ModeTraits kModes[] = {
      {"pad", 17, "padding_mode", {"circular", "constant", "reflect", "replicate", "symmetric"}},
      {"gelu", 19, "approximate", {"none", "tanh", "sigmoid"}},
      {"scatter_along_axis", 20, "scatter_mode", {"update", "add", "sub", "mul", "div", "max", "min"}},
      {"scan", 25, "scan_combiner", {"sum", "product", "min", "max"}},
      {"interpolate", 43, "interpolation_mode", {"linear", "nearest_neighbor"}},
      {"interpolate_coordinates", 43, "interpolation_mode", {"linear", "nearest_neighbor"}},
  };
  return kModes;
}

const ModeTraits* modes_of(std::string_view op) {
  const auto found = std::ranges::find(all_modes(), op, &ModeTraits::op);
  return found == all_modes().end() ? nullptr : &*found;
}

int mode_named(std::string_view op, std::string_view name) {
  const std::vector<std::string_view>& names = modes_of(op)->names;
  return static_cast<int>(std::ranges::find(names, name) - names.begin());
}

bool is_high_level(std::string_view op) {
  constexpr std::string_view kOthers[] = {"all",     "any",  "argmax",  "dequantize", "quantize", "relu",
                                          "sigmoid", "silu", "softmax", "sort",       "tile"};
  return op.starts_with("broadcasting_") || (op.starts_with("reduce_") && op != "reduce_index") ||
         std::ranges::count(kOthers, op) > 0;
}

}  // namespace transom::coreai
