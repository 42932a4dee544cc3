#include "formats/coreml/mil.h"

#include <algorithm>

#include "base/error.h"

namespace transom::coreml {
namespace {

constexpr int kIosVersions[] = {15, 16, 17, 18, 26};

}  // namespace

MilDType storage_of(DType dtype) {
  if (dtype == DType::boolean) return MilDType::boolean;
  if (is_integer(dtype)) return MilDType::int32;
  return dtype == DType::f16 ? MilDType::fp16 : MilDType::fp32;
}

DType dtype_of(MilDType dtype) {
  switch (dtype) {
    case MilDType::boolean: return DType::boolean;
    case MilDType::fp16: return DType::f16;
    case MilDType::fp32: return DType::f32;
    case MilDType::fp64: return DType::f64;
    case MilDType::bf16: return DType::bf16;
    case MilDType::int8: return DType::i8;
    case MilDType::int16: return DType::i16;
    case MilDType::int32: return DType::i32;
    case MilDType::int64: return DType::i64;
    case MilDType::uint8: return DType::u8;
    case MilDType::string: break;
  }
  fail("the element type with code {} is not supported here", static_cast<int>(dtype));
}

int version_of_ios(int ios) {
  const auto* found = std::ranges::find(kIosVersions, ios);
  check(found != std::end(kIosVersions), "there is no ML Program version for iOS {}; choose 15, 16, 17, 18 or 26", ios);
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
