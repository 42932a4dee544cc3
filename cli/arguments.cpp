#include "arguments.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>
#include <span>
#include <utility>

#include "io/npy.h"
#include "pictures/files.h"
#include "support/bytes.h"
#include "support/error.h"
#include "support/scanner.h"
#include "support/text.h"

namespace transom::cli {
namespace {

constexpr size_t kMostCombinations = 4096;

void expect_form(bool holds, std::string_view flag, std::string_view text, std::string_view example) {
  if (!holds) throw UsageError(fmt::format("{} {}: expected something like {}", flag, text, example));
}

/// Where NAME ends in NAME=FILE, either of which may hold an equals sign. `npos` for a bare FILE.
size_t end_of_name(const std::string& assignment) {
  std::error_code ignored;
  if (std::filesystem::exists(assignment, ignored)) return std::string::npos;
  for (size_t at = assignment.find('='); at != std::string::npos; at = assignment.find('=', at + 1)) {
    if (std::filesystem::exists(assignment.substr(at + 1), ignored)) return at;
  }
  return assignment.find('=');
}

NamedTensors tensors_in(const std::string& path) {
  const Bytes file = Bytes::map(path);
  if (!is_picture_file(file)) return read_arrays(path);
  return {{"", with_context([&] { return path; }, [&] { return read_picture(file); })}};
}

/// Such as 1x3xHxW, or anything after an equals sign.
bool looks_like_shape(std::string_view text) {
  const auto is_size = [](std::string_view axis) {
    return parse_integer(axis) ||
           (!axis.empty() && std::ranges::all_of(axis, [](char c) { return c >= 'A' && c <= 'Z'; }));
  };
  const std::vector<std::string_view> axes = split(text, text.find(',') == std::string_view::npos ? "x" : ",");
  return text.find('=') != std::string_view::npos || (axes.size() > 1 && std::ranges::all_of(axes, is_size));
}

}  // namespace

InputSpec parse_input(std::string_view text) {
  const auto expect = [&](bool holds) { expect_form(holds, "--input", text, "image:1x3xHxW or ids:1xT:int32"); };
  std::vector<std::string_view> parts = split(text, ":");
  InputSpec spec{.name = std::string(parts[0]), .dtype = parts.size() > 1 ? parse_dtype(parts.back()) : std::nullopt};
  if (spec.dtype) parts.pop_back();
  expect(parts.size() <= 2);
  expect(parts.size() == 2 || !looks_like_shape(parts[0]));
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

OutputSpec parse_output(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ":");
  const std::optional<DType> dtype = parts.size() == 2 ? parse_dtype(parts[1]) : std::nullopt;
  expect_form(parts.size() == 1 || dtype, "--output-name", text, "logits or logits:float16");
  return {std::string(parts[0]), dtype};
}

void add_size(std::string_view text, ConvertOptions& options) {
  const auto expect = [&](bool holds) {
    expect_form(holds, "--dim", text, "H=64..1024, H=256,512, or H=64..1024:256 with a default");
  };
  const auto number = [&](std::string_view digits) {
    const int64_t value = parse_integer(digits).value_or(-1);
    expect(value >= 0);
    return value;
  };
  const std::vector<std::string_view> sides = split(text, "=");
  expect(sides.size() == 2 && !sides[0].empty());
  const std::vector<std::string_view> parts = split(sides[1], ":");
  const bool is_list = parts[0].find(',') != std::string_view::npos;
  const std::vector<std::string_view> bounds = split(parts[0], is_list ? "," : "..");
  expect(parts.size() <= 2 && (is_list || bounds.size() <= 2));
  SizeSpec& spec = options.sizes.emplace_back(SizeSpec{.name = std::string(sides[0]), .lowest = number(bounds[0])});
  if (!bounds.back().empty()) spec.highest = number(bounds.back());
  if (parts.size() == 2 || is_list) spec.usual = number(parts.size() == 2 ? parts[1] : bounds[0]);
  if (!is_list) return expect(spec.lowest <= spec.highest.value_or(spec.lowest));

  Ints values;
  for (const std::string_view digits : bounds) values.push_back(number(digits));
  expect(std::ranges::count(values, *spec.usual) > 0);
  spec.lowest = std::ranges::min(values);
  spec.highest = std::ranges::max(values);
  auto earlier = std::exchange(options.enumerated_sizes, {});
  if (earlier.empty()) earlier.emplace_back();
  check(earlier.size() * values.size() <= kMostCombinations, "--dim {}: the lists have too many combinations", text);
  for (const auto& combination : earlier) {
    for (const int64_t value : values) options.enumerated_sizes.emplace_back(combination)[spec.name] = value;
  }
}

void add_image(std::string_view text, ConvertOptions& options) {
  const auto expect = [&](bool holds) {
    expect_form(holds, "--image", text, "photo, mask:gray or photo:bgr:scale=1/255:bias=-1,-1,-1");
  };
  const auto number = [&](std::string_view digits) {
    const std::optional<double> value = take_real(digits);
    expect(value && digits.empty() && std::isfinite(*value));
    return *value;
  };
  const auto fraction = [&](std::string_view digits) {
    const std::vector<std::string_view> sides = split(digits, "/");
    expect(sides.size() == 1 || (sides.size() == 2 && number(sides[1]) != 0));
    return number(sides[0]) / (sides.size() == 2 ? number(sides[1]) : 1);
  };
  constexpr std::string_view kLayouts[] = {"rgb", "bgr", "gray", "gray16"};
  const std::vector<std::string_view> parts = split(text, ":");
  const auto expect_once = [&](bool holds) {
    if (!holds) throw UsageError(fmt::format("--image {}: something is said twice of this image", text));
  };
  ImageSpec image;
  std::set<std::string_view> settings;
  for (const std::string_view part : std::span(parts).subspan(1)) {
    expect_once(settings.insert(part.substr(0, part.find('=') + 1)).second);
    if (part.starts_with("scale=")) {
      for (const std::string_view scale : split(part.substr(6), ",")) image.channel_scales.push_back(fraction(scale));
    } else if (part.starts_with("bias=")) {
      for (const std::string_view bias : split(part.substr(5), ",")) image.bias.push_back(fraction(bias));
    } else {
      expect(std::ranges::count(kLayouts, part) > 0);
      image.layout = static_cast<ColorLayout>(std::ranges::find(kLayouts, part) - kLayouts);
    }
  }
  if (const auto input = std::ranges::find(options.inputs, parts[0], &InputSpec::name); input != options.inputs.end()) {
    expect_once(!input->image);
    input->image = image;
    return;
  }
  const auto output = std::ranges::find(options.outputs, parts[0], &OutputSpec::name);
  if (output == options.outputs.end())
    throw UsageError(fmt::format("--image {}: name it with --input or --output-name first", text));
  if (!image.channel_scales.empty() || !image.bias.empty())
    throw UsageError(fmt::format("--image {}: an output has no scale or bias", text));
  expect_once(!output->image);
  output->image = image.layout;
}

std::pair<std::string, std::optional<double>> parse_value(std::string_view flag, std::string_view text) {
  const size_t equals = text.rfind('=');
  const auto expect = [&](bool holds) { expect_form(holds, flag, text, "rate=16000"); };
  expect(equals != std::string_view::npos && equals > 0);
  std::string name(text.substr(0, equals));
  std::string_view word = text.substr(equals + 1);
  if (word == "none" || word == "None") return {name, std::nullopt};
  if (word == "true" || word == "True") return {name, 1};
  if (word == "false" || word == "False") return {name, 0};
  const std::optional<double> number = take_real(word);
  expect(number && word.empty());
  return {name, number};
}

void add_default(std::string_view text, ConvertOptions& options) {
  const auto [name, value] = parse_value("--default", text);
  const auto input = std::ranges::find(options.inputs, name, &InputSpec::name);
  if (!value || input == options.inputs.end())
    throw UsageError(fmt::format("--default {}: name the input with --input first, and give a number", text));
  input->default_value = value;
}

NamedTensors read_tensors(const std::vector<std::string>& assignments) {
  NamedTensors tensors;
  for (const std::string& assignment : assignments) {
    const size_t equals = end_of_name(assignment);
    const std::string file = assignment.substr(equals + 1);
    const NamedTensors arrays = tensors_in(file);
    if (equals == std::string::npos) {
      tensors.insert(tensors.end(), arrays.begin(), arrays.end());
      continue;
    }
    const std::string name = assignment.substr(0, equals);
    const auto found =
        arrays.size() == 1 ? arrays.begin() : std::ranges::find(arrays, name, &NamedTensors::value_type::first);
    check(found != arrays.end(), "{} has no array named \"{}\"", file, name);
    tensors.emplace_back(name, found->second);
  }
  return tensors;
}

std::vector<NamedTensors> read_samples(const std::string& folder) {
  if (folder.empty()) return {};
  check(std::filesystem::is_directory(folder), "{} is not a folder; for one sample, use --sample", folder);
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    // Finder and Explorer leave files of their own in a folder.
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "Thumbs.db" && name != "desktop.ini") files.insert(entry.path());
  }
  check(!files.empty(), "{} holds no samples", folder);
  std::vector<NamedTensors> samples;
  samples.reserve(files.size());
  for (const std::filesystem::path& file : files) samples.push_back(tensors_in(file.string()));
  return samples;
}

}  // namespace transom::cli
