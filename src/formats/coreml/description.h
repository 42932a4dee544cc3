#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/proto.h"
#include "ir/inputs.h"
#include "ir/program.h"
#include "shape/condition.h"

// What a model says about its inputs and outputs. ML Programs and NeuralNetworks say it alike.
namespace transom::coreml {

/// Specification versions.
constexpr int kIos13 = 4, kIos14 = 5, kIos15 = 6, kIos16 = 7, kIos17 = 8, kIos18 = 9, kIos26 = 10;
constexpr int kMostRank = 5;
constexpr size_t kMostEnumeratedShapes = 128;
constexpr int64_t kUnknown = -1;

struct SizeRange {
  int64_t lowest;
  /// `kUnknown` for no limit.
  int64_t highest;
};

enum class FeatureKind : uint8_t { array, gray_image, rgb_image, bgr_image, label, probabilities };

struct Feature {
  std::string name;
  DType dtype = DType::f32;
  /// The default for an input, and [1, channels, height, width] for an image. Empty for an output that varies.
  Ints shape;
  /// One for each axis, or none. They cover all the enumerated shapes.
  std::vector<SizeRange> ranges;
  FeatureKind kind = FeatureKind::array;
  std::vector<Ints> enumerated_shapes;
  /// Of a label or its probabilities: whether classes are strings, and not integers.
  bool has_named_classes = false;
  /// Of an optional input.
  std::optional<double> default_value;

  bool is_ranged() const { return !ranges.empty() && enumerated_shapes.empty(); }
  bool is_image() const { return kind >= FeatureKind::gray_image && kind <= FeatureKind::bgr_image; }
};

struct Description {
  int version = kIos15;
  std::vector<Feature> inputs;
  std::vector<Feature> outputs;
  std::vector<Feature> states;
  std::map<std::string, std::string> metadata;
  /// The one that the features belong to.
  std::string function = std::string(kMainFunction);
  /// All of them, the default first. Empty if the model does not list any.
  std::vector<std::string> functions;
};

/// Both take and give a whole `Model` message, without its network.
Description decode_description(const ProtoReader& model, const std::string& function = {});
ProtoWriter encode_description(const Description& description);
/// For several functions, of which the first is the default.
ProtoWriter encode_description(const std::vector<const Description*>& functions);

/// A `FeatureDescription` message. An array without a shape or ranges that is `is_number` is a plain double.
ProtoWriter encode_feature(const Feature& feature, bool is_number = false);

/// Adds an input of this dtype, with a symbol for each axis that varies.
void declare_input(DeclaredInputs& declared, const Feature& feature, DType dtype);

/// Ties together the sizes that Transom recorded as equal when it wrote the file, and returns the guards.
std::vector<Condition> apply_recorded_sizes(const Description& description, DeclaredInputs& declared);

/// What the user should know about features that are not plain arrays.
std::vector<std::string> interface_notes(const Description& description);

}  // namespace transom::coreml
