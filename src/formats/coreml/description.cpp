#include "formats/coreml/description.h"

#include <algorithm>

#include "formats/coreml/schema.h"
#include "import/size_record.h"
#include "support/error.h"

namespace transom::coreml {
namespace {

using DataType = std::pair<int64_t, DType>;

SizeRange decode_range(const ProtoReader& range) {
  return {range.integer(feature::kLowerBound), std::max(range.integer(feature::kUpperBound), kUnknown)};
}

void enumerate(Feature& decoded, const std::vector<Ints>& shapes) {
  decoded.enumerated_shapes = shapes;
  for (const Ints& shape : shapes) {
    check(shape.size() == shapes[0].size(), "its enumerated shapes differ in rank, which is not supported");
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axis == decoded.ranges.size()) decoded.ranges.push_back({shape[axis], shape[axis]});
      SizeRange& range = decoded.ranges[axis];
      range = {std::min(range.lowest, shape[axis]), std::max(range.highest, shape[axis])};
    }
  }
  if (decoded.shape.empty() && !shapes.empty()) decoded.shape = shapes[0];
}

Feature decode_array(const ProtoReader& array) {
  using namespace feature;
  const auto* dtype = std::ranges::find(kDataTypes, array.integer(kDataType), &DataType::first);
  check(dtype != std::end(kDataTypes), "its element type {} is not supported", array.integer(kDataType));
  Feature decoded{.dtype = dtype->second, .shape = array.integers(kShape)};
  for (const ProtoReader& range : array.message(kShapeRange).messages(kSizeRanges))
    decoded.ranges.push_back(decode_range(range));
  std::vector<Ints> shapes;
  for (const ProtoReader& entry : array.message(kEnumeratedShapes).messages(kShapes))
    shapes.push_back(entry.integers(kShape));
  enumerate(decoded, shapes);
  return decoded;
}

double decode_default(const ProtoReader& array) {
  using namespace feature;
  if (array.has(kFloatDefault)) return array.floats(kFloatDefault).at(0);
  return array.has(kDoubleDefault) ? array.doubles(kDoubleDefault).at(0)
                                   : static_cast<double>(array.integer(kIntDefault));
}

Feature decode_image(const ProtoReader& encoded) {
  using namespace image;
  const int64_t colors = encoded.integer(kColorSpace);
  const FeatureKind kind = colors == kRgb   ? FeatureKind::rgb_image
                           : colors == kBgr ? FeatureKind::bgr_image
                                            : FeatureKind::gray_image;
  const int64_t channels = kind == FeatureKind::gray_image ? 1 : 3;
  const auto shape_of = [&](const ProtoReader& size) {
    return Ints{1, channels, size.integer(kHeight), size.integer(kWidth)};
  };
  Feature decoded{.dtype = colors == kHalfGray ? DType::f16 : DType::f32, .shape = shape_of(encoded), .kind = kind};
  if (encoded.has(kImageSizeRange)) {
    const ProtoReader ranges = encoded.message(kImageSizeRange);
    decoded.ranges = {{1, 1},
                      {channels, channels},
                      decode_range(ranges.message(kHeightRange)),
                      decode_range(ranges.message(kWidthRange))};
  }
  std::vector<Ints> shapes;
  for (const ProtoReader& size : encoded.message(kEnumeratedSizes).messages(kSizes)) shapes.push_back(shape_of(size));
  enumerate(decoded, shapes);
  return decoded;
}

Feature decode_type(const ProtoReader& type) {
  using namespace feature;
  if (type.has(kMultiArrayType)) {
    Feature array = decode_array(type.message(kMultiArrayType));
    if (type.integer(kIsOptional) != 0) array.default_value = decode_default(type.message(kMultiArrayType));
    return array;
  }
  if (type.has(kStateType)) return decode_array(type.message(kStateType).message(kArrayType));
  if (type.has(kImageType)) return decode_image(type.message(kImageType));
  if (type.has(kDictionaryType)) return {.kind = FeatureKind::probabilities};
  if (type.has(kDoubleType)) return {};
  check(type.has(kInt64Type) || type.has(kStringType), "sequences are not supported");
  return {.dtype = DType::i64, .kind = FeatureKind::label};
}

std::vector<Feature> decode_features(const ProtoReader& message, uint32_t field) {
  std::vector<Feature> features;
  for (const ProtoReader& entry : message.messages(field)) {
    const std::string_view name = entry.bytes(feature::kName);
    features.push_back(with_context([&] { return fmt::format("the feature \"{}\"", name); },
                                    [&] { return decode_type(entry.message(feature::kType)); }));
    features.back().name = name;
  }
  return features;
}

ProtoWriter encode(SizeRange range) {
  return ProtoWriter().integer(feature::kLowerBound, range.lowest).integer(feature::kUpperBound, range.highest);
}

ProtoWriter encode_array(const Feature& entry) {
  using namespace feature;
  ProtoWriter array;
  array.packed(kShape, entry.shape)
      .integer(kDataType, std::ranges::find(kDataTypes, entry.dtype, &DataType::second)->first);
  if (entry.default_value && is_integer(entry.dtype))
    array.integer(kIntDefault, static_cast<int32_t>(*entry.default_value));
  if (entry.default_value && !is_integer(entry.dtype))
    array.real(kFloatDefault, static_cast<float>(*entry.default_value));
  ProtoWriter choices;
  for (const Ints& shape : entry.enumerated_shapes) choices.message(kShapes, ProtoWriter().packed(kShape, shape));
  if (!entry.enumerated_shapes.empty()) return array.message(kEnumeratedShapes, choices);
  for (const SizeRange range : entry.ranges) choices.message(kSizeRanges, encode(range));
  return entry.ranges.empty() ? array : array.message(kShapeRange, choices);
}

ProtoWriter encode_image(Feature entry) {
  using namespace image;
  // An output of varying size comes back empty unless it is described like this.
  if (entry.shape.empty()) {
    entry.shape = {1, 1, 1, 1};
    entry.ranges.assign(4, {1, kUnknown});
  }
  const auto size_of = [](const Ints& shape) {
    return ProtoWriter().integer(kWidth, shape[3]).integer(kHeight, shape[2]);
  };
  const int64_t gray = entry.dtype == DType::f16 ? kHalfGray : kGray;
  ProtoWriter encoded = size_of(entry.shape);
  encoded.integer(kColorSpace, entry.kind == FeatureKind::gray_image  ? gray
                               : entry.kind == FeatureKind::rgb_image ? kRgb
                                                                      : kBgr);
  ProtoWriter sizes;
  for (const Ints& shape : entry.enumerated_shapes) sizes.message(kSizes, size_of(shape));
  if (!entry.enumerated_shapes.empty()) return encoded.message(kEnumeratedSizes, sizes);
  if (entry.ranges.empty()) return encoded;
  return encoded.message(
      kImageSizeRange,
      sizes.message(kWidthRange, encode(entry.ranges[3])).message(kHeightRange, encode(entry.ranges[2])));
}

ProtoWriter encode_type(const Feature& entry) {
  using namespace feature;
  ProtoWriter type;
  if (entry.is_image()) return type.message(kImageType, encode_image(entry));
  if (entry.default_value) type.integer(kIsOptional, 1);
  if (entry.kind == FeatureKind::array) return type.message(kMultiArrayType, encode_array(entry));
  if (entry.kind == FeatureKind::label) return type.message(entry.has_named_classes ? kStringType : kInt64Type, {});
  return type.message(kDictionaryType,
                      ProtoWriter().message(entry.has_named_classes ? kStringKeyType : kInt64KeyType, {}));
}

ProtoWriter named(const std::string& name, const ProtoWriter& type) {
  return ProtoWriter().bytes(feature::kName, name).message(feature::kType, type);
}

ProtoWriter encode_state(const Feature& state) {
  const ProtoWriter wrapped = ProtoWriter().message(feature::kArrayType, encode_array(state));
  return named(state.name, ProtoWriter().message(feature::kStateType, wrapped));
}

/// The `Model` message around a description.
ProtoWriter with_metadata(ProtoWriter interface, const std::vector<const Description*>& functions) {
  ProtoWriter metadata;
  for (const Description* described : functions) {
    for (const auto& [key, text] : described->metadata) metadata.map_entry(description::kUserDefined, key, text);
  }
  interface.message(description::kMetadata, metadata);
  return ProtoWriter()
      .integer(model::kSpecificationVersion, functions[0]->version)
      .message(model::kDescription, interface);
}

std::string note_on(const Feature& feature, bool is_input) {
  if (feature.is_image()) {
    const std::string_view colors = feature.kind == FeatureKind::gray_image  ? "gray"
                                    : feature.kind == FeatureKind::rgb_image ? "RGB"
                                                                             : "BGR";
    return fmt::format("is an image, and here an array of {} values as [1, channels, height, width]{}", colors,
                       is_input ? "" : ", which are not rounded to bytes");
  }
  if (feature.kind == FeatureKind::label) return "is the likeliest class; one with a name is given by its position";
  if (feature.kind == FeatureKind::probabilities) return "is a dictionary, and here an array in the classes' order";
  return "";
}

}  // namespace

Description decode_description(const ProtoReader& encoded, const std::string& function_name) {
  using namespace description;
  const int64_t version = encoded.integer(model::kSpecificationVersion);
  check(version >= 1 && version <= kIos26, "specification version {} is not supported", version);
  const ProtoReader interface = encoded.message(model::kDescription);
  Description decoded{static_cast<int>(version), decode_features(interface, kInput),
                      decode_features(interface, kOutput), decode_features(interface, kState)};
  for (const auto& [key, text] : interface.message(kMetadata).map(kUserDefined)) decoded.metadata.emplace(key, text);
  const std::vector<ProtoReader> entries = interface.messages(kFunctions);
  for (const ProtoReader& entry : entries) decoded.functions.emplace_back(entry.bytes(signature::kName));
  std::ranges::stable_partition(decoded.functions,
                                [&](const std::string& name) { return name == interface.bytes(kDefaultFunctionName); });
  const size_t position = function_position(decoded.functions, function_name);
  for (const ProtoReader& entry : entries) {
    if (entry.bytes(signature::kName) != decoded.functions[position]) continue;
    decoded.function = decoded.functions[position];
    decoded.inputs = decode_features(entry, signature::kInput);
    decoded.outputs = decode_features(entry, signature::kOutput);
    decoded.states = decode_features(entry, signature::kState);
  }
  return decoded;
}

ProtoWriter encode_description(const Description& described) {
  using namespace description;
  ProtoWriter interface;
  for (const Feature& input : described.inputs) interface.message(kInput, named(input.name, encode_type(input)));
  for (const Feature& output : described.outputs) {
    interface.message(kOutput, named(output.name, encode_type(output)));
    if (output.kind == FeatureKind::label) interface.bytes(kPredictedFeatureName, output.name);
    if (output.kind == FeatureKind::probabilities) interface.bytes(kPredictedProbabilitiesName, output.name);
  }
  for (const Feature& state : described.states) interface.message(kState, encode_state(state));
  return with_metadata(interface, {&described});
}

ProtoWriter encode_description(const std::vector<const Description*>& functions) {
  using namespace signature;
  ProtoWriter interface;
  for (const Description* described : functions) {
    ProtoWriter entry;
    entry.bytes(kName, described->function);
    for (const Feature& input : described->inputs) entry.message(kInput, named(input.name, encode_type(input)));
    for (const Feature& output : described->outputs) entry.message(kOutput, named(output.name, encode_type(output)));
    for (const Feature& state : described->states) entry.message(kState, encode_state(state));
    interface.message(description::kFunctions, entry);
  }
  return with_metadata(interface.bytes(description::kDefaultFunctionName, functions[0]->function), functions);
}

ProtoWriter encode_feature(const Feature& feature, bool is_number) {
  if (!is_number) return named(feature.name, encode_type(feature));
  ProtoWriter type = ProtoWriter().message(feature::kDoubleType, {});
  return named(feature.name, feature.default_value ? type.integer(feature::kIsOptional, 1) : type);
}

void declare_input(DeclaredInputs& declared, const Feature& feature, DType dtype) {
  check(feature.kind == FeatureKind::array || feature.is_image(), "the input \"{}\" is not an array or an image",
        feature.name);
  check(feature.ranges.empty() || feature.shape.empty() || feature.ranges.size() == feature.shape.size(),
        "the input \"{}\" has {} axes, and ranges for {}", feature.name, feature.shape.size(), feature.ranges.size());
  declared.names.push_back(feature.name);
  Shape& shape = declared.types.emplace_back(Type{dtype, {}}).shape;
  if (feature.ranges.empty()) shape = Shape::of(feature.shape);
  for (size_t axis = 0; axis < feature.ranges.size(); ++axis) {
    const auto [lowest, highest] = feature.ranges[axis];
    const Range range{std::max<int64_t>(lowest, 1), highest == kUnknown ? Range::kUnbounded : highest};
    check(range.lowest <= range.highest, "axis {} of the input \"{}\" has no size", axis, feature.name);
    shape.push_back(Dim::symbol(fmt::format("{}_dim{}", to_identifier(feature.name), axis), range));
    const int64_t usual = feature.shape.empty() ? range.lowest : feature.shape[axis];
    declared.default_sizes.match(shape.back(), std::clamp(usual, range.lowest, range.highest));
  }
}

std::vector<Condition> apply_recorded_sizes(const Description& description, DeclaredInputs& declared) {
  const auto same = [](const Dim& size, const Dim& recorded) {
    const Range range = recorded.range();
    return size.range() == Range{std::max<int64_t>(range.lowest, 1), range.highest};
  };
  const auto record = description.metadata.find(SizeRecord::key_of(description.function));
  if (record == description.metadata.end()) return {};
  return apply_size_record({{SizeRecord::kKey, record->second}}, declared, same);
}

std::vector<std::string> interface_notes(const Description& description) {
  std::vector<std::string> notes;
  for (const auto* features : {&description.inputs, &description.outputs}) {
    for (const Feature& feature : *features) {
      const std::string note = note_on(feature, features == &description.inputs);
      if (!note.empty()) notes.push_back(fmt::format("\"{}\" {}.", feature.name, note));
    }
  }
  for (const Feature& state : description.states) {
    notes.push_back(fmt::format("The state \"{}\" is an input here: pass zeros at first, and then the output \"{}\".",
                                state.name, updated_state_name(state.name)));
  }
  return notes;
}

}  // namespace transom::coreml
