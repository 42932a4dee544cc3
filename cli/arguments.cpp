#include "arguments.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/npy.h"
#include "base/text.h"

namespace transom::cli {
namespace {

void expect_form(bool holds, std::string_view flag, std::string_view text, std::string_view example) {
  if (!holds) throw UsageError(fmt::format("{} {}: expected something like {}", flag, text, example));
}

}  // namespace

InputSpec parse_input(std::string_view text) {
  const auto expect = [&](bool holds) { expect_form(holds, "--input", text, "image:1x3xHxW or ids:1xT:int32"); };
  std::vector<std::string_view> parts = split(text, ":");
  InputSpec spec{.name = std::string(parts[0]), .dtype = parts.size() > 1 ? parse_dtype(parts.back()) : std::nullopt};
  if (spec.dtype) parts.pop_back();
  expect(parts.size() <= 2);
  if (parts.size() == 1) return spec;

  // Commas are for names with an x in them.
  std::vector<AxisSpec>& shape = spec.shape.emplace();
  for (const std::string_view axis : split(parts[1], parts[1].find(',') == std::string_view::npos ? "x" : ",")) {
    const std::optional<int64_t> size = parse_integer(axis);
    expect(size ? *size >= 0 : axis == to_identifier(axis));
    shape.push_back(size ? AxisSpec(*size) : AxisSpec(std::string(axis)));
  }
  return spec;
}

SizeSpec parse_size(std::string_view text) {
  const auto expect = [&](bool holds) {
    expect_form(holds, "--dim", text, "H=64..1024, or H=64..1024:256 with a default");
  };
  const auto number = [&](std::string_view digits) {
    const int64_t value = parse_integer(digits).value_or(-1);
    expect(value >= 0);
    return value;
  };
  const std::vector<std::string_view> sides = split(text, "=");
  expect(sides.size() == 2 && !sides[0].empty());
  check(sides[1].find(',') == std::string_view::npos,
        "--dim {}: lists of sizes are not supported; give a range, as in {}=64..1024", text, sides[0]);
  const std::vector<std::string_view> parts = split(sides[1], ":");
  const std::vector<std::string_view> bounds = split(parts[0], "..");
  expect(parts.size() <= 2 && bounds.size() <= 2);

  SizeSpec spec{.name = std::string(sides[0]), .lowest = number(bounds[0])};
  if (!bounds.back().empty()) spec.highest = number(bounds.back());
  if (parts.size() == 2) spec.usual = number(parts[1]);
  expect(spec.lowest <= spec.highest.value_or(spec.lowest));
  return spec;
}

NamedTensors read_tensors(const std::vector<std::string>& assignments) {
  NamedTensors tensors;
  for (const std::string& assignment : assignments) {
    const size_t equals = std::filesystem::exists(assignment) ? std::string::npos : assignment.find('=');
    const NamedTensors arrays = read_arrays(assignment.substr(equals + 1));
    if (equals == std::string::npos) {
      tensors.insert(tensors.end(), arrays.begin(), arrays.end());
      continue;
    }
    const std::string name = assignment.substr(0, equals);
    const auto found =
        arrays.size() == 1 ? arrays.begin() : std::ranges::find(arrays, name, &NamedTensors::value_type::first);
    check(found != arrays.end(), "{} has no array named \"{}\"", assignment.substr(equals + 1), name);
    tensors.emplace_back(name, found->second);
  }
  return tensors;
}

}  // namespace transom::cli
