#include "formats/coreml/program/mil.h"

#include <algorithm>

#include "support/error.h"

namespace transom::coreml {
namespace {

constexpr int kIosVersions[] = {15, 16, 17, 18, 26};

struct ElementType {
  MilDType dtype;
  int bits;
  DType held_in;
};

constexpr ElementType kElementTypes[] = {
    {MilDType::boolean, 8, DType::boolean}, {MilDType::fp16, 16, DType::f16},   {MilDType::fp32, 32, DType::f32},
    {MilDType::fp64, 64, DType::f64},       {MilDType::bf16, 16, DType::bf16},  {MilDType::int4, 4, DType::i8},
    {MilDType::int8, 8, DType::i8},         {MilDType::int16, 16, DType::i32},  {MilDType::int32, 32, DType::i32},
    {MilDType::int64, 64, DType::i64},      {MilDType::uint1, 1, DType::u8},    {MilDType::uint2, 2, DType::u8},
    {MilDType::uint3, 3, DType::u8},        {MilDType::uint4, 4, DType::u8},    {MilDType::uint6, 6, DType::u8},
    {MilDType::uint8, 8, DType::u8},        {MilDType::uint16, 16, DType::i32}, {MilDType::uint32, 32, DType::i64},
};

const ElementType& element_type(MilDType dtype) {
  const auto* found = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  check(found != std::end(kElementTypes), "the element type with code {} is not supported here",
        static_cast<int>(dtype));
  return *found;
}

}  // namespace

MilDType storage_of(DType dtype) {
  if (dtype == DType::boolean) return MilDType::boolean;
  if (is_integer(dtype)) return MilDType::int32;
  return dtype == DType::f16 ? MilDType::fp16 : MilDType::fp32;
}

DType dtype_of(MilDType dtype) { return element_type(dtype).held_in; }

int bit_width(MilDType dtype) { return element_type(dtype).bits; }

int version_of_ios(int ios) {
  const auto* found = std::ranges::find(kIosVersions, ios);
  check(found != std::end(kIosVersions),
        "there is no ML Program version for iOS {}; choose 15, 16, 17, 18 or 26, or for 13 and 14 write an .mlmodel",
        ios);
  return kIos15 + static_cast<int>(found - kIosVersions);
}

int ios_of_version(int version) { return kIosVersions[version - kIos15]; }

std::span<const std::string_view> reserved_words() {
  static constexpr std::string_view kWords[] = {
      "any",  "bool", "program", "func", "tensor", "list",  "dict",  "tuple", "true",  "false",  "string", "state",
      "bf16", "fp16", "fp32",    "fp64", "int8",   "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"};
  return kWords;
}

}  // namespace transom::coreml
