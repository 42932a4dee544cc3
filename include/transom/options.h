#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "transom/compression.h"
#include "transom/tensor.h"

namespace transom {

/// A fixed size, or the name of a flexible one. Axes with the same name are equal.
using AxisSpec = std::variant<int64_t, std::string>;

enum class ColorLayout : uint8_t { rgb, bgr, grayscale, grayscale_fp16 };

/// An input that is an image of 1 x channels x height x width. The model gets `pixel * scale + bias`.
struct ImageSpec {
  ColorLayout layout = ColorLayout::rgb;
  double scale = 1;
  /// One for each channel in the layout's order, one for all, or none.
  std::vector<double> bias;
  /// A further factor for each channel in the layout's order, or none.
  std::vector<double> channel_scales;
};

/// How a picture is brought to another shape: by cutting out its middle, or by stretching it.
enum class Resizing : uint8_t { crop, stretch };

/// Describes the model's input of this name, or else renames and describes the next one. What is left empty stays as
/// the model has it.
struct InputSpec {
  std::string name;
  std::optional<std::vector<AxisSpec>> shape;
  std::optional<DType> dtype;
  std::optional<ImageSpec> image;
  /// Makes the input optional in Core ML. If it is left out, all its elements are this.
  std::optional<double> default_value;
};

/// Inputs that are to be part of the model, by name. All the elements of one have this value. No value stands for
/// None, which only TorchScript takes.
using FixedInputs = std::map<std::string, std::optional<double>>;

/// Renames or retypes the model's output at the same position. What is left empty stays as the model has it.
struct OutputSpec {
  std::string name;
  std::optional<DType> dtype;
  /// Makes it an image, whose pixels are the model's values from 0 to 255.
  std::optional<ColorLayout> image;
};

/// The range of a flexible size, named in an `InputSpec` or by the model.
struct SizeSpec {
  std::string name;
  int64_t lowest = 1;
  /// The model's own limit if empty.
  std::optional<int64_t> highest;
  /// The default size. If empty, that of the model's example.
  std::optional<int64_t> usual;
};

/// Makes a Core ML model return the likeliest class, and a dictionary with the value of each.
struct ClassifierSpec {
  std::variant<std::vector<std::string>, std::vector<int64_t>> labels;
  std::string label_output = "classLabel";
  /// The output that has a value for each class. If empty, the last.
  std::string scores;
};

/// What makes a model a classifier. Its label output holds the label if that is a number, and otherwise its position.
struct Classes {
  decltype(ClassifierSpec::labels) labels;
  /// Positions among the outputs. Not every file has the second.
  size_t label_output;
  std::optional<size_t> scores_output;
};

/// Makes a Core ML model an object detector for Apple's Vision. The model gives the confidence of each class as
/// [boxes, classes], and then the centre, width and height of each box as [boxes, 4], in parts of the image's size.
struct DetectorSpec {
  std::vector<std::string> labels;
  /// The defaults of the two optional inputs.
  double iou_threshold = 0.45;
  double confidence_threshold = 0.25;
  /// Whether only boxes of one class suppress each other.
  bool per_class = true;
};

/// A buffer of a PyTorch model that Core ML or Core AI keeps between predictions, such as a key-value cache.
struct StateSpec {
  /// As in `named_buffers`.
  std::string buffer;
  /// If empty, the buffer's.
  std::string name;
  /// If given, it must be the buffer's.
  std::optional<std::vector<int64_t>> shape;
};

enum class Precision : uint8_t { fp16, fp32 };

/// A processor of Apple's devices.
enum class Unit : uint8_t { neural_engine, gpu };

/// What a selector sees of an op.
struct OpSummary {
  /// In ML Program.
  std::string type;
  std::string name;
  /// Such as "layers.3.mlp". This and the next are empty if the source does not say.
  std::string module;
  /// Such as "aten.conv2d".
  std::string source_op;
};

struct ConvertOptions {
  std::vector<InputSpec> inputs;
  std::vector<OutputSpec> outputs;
  std::vector<SizeSpec> sizes;
  /// If there are any, the model takes only these combinations. Each has a value for every flexible size.
  std::vector<std::map<std::string, int64_t>> enumerated_sizes;
  std::optional<ClassifierSpec> classifier;
  std::vector<StateSpec> states;
  /// If empty, fp16 for Apple's formats and the model's own types for ONNX.
  std::optional<Precision> precision;
  /// In fp16, an op for which this is false stays in fp32.
  std::function<bool(const OpSummary&)> may_use_fp16;
  /// For an ML Program 15, 16, 17, 18 or 26; for a NeuralNetwork 13 or 14. If empty, the oldest that can hold the
  /// model.
  std::optional<int> ios;
  /// For ONNX. If empty, 18.
  std::optional<int> opset;
  bool verify = true;
  /// Inputs to verify with. Inputs without one get the file's own example or seeded values.
  NamedTensors samples;
  /// If not empty, where to write the report as a web page. It is also written if verification fails.
  std::filesystem::path report_page;
  /// Told of each step as it starts.
  std::function<void(std::string_view)> progress;
  /// Further inputs to verify with, each like `samples`.
  std::vector<NamedTensors> more_samples;
  /// The limit on the written file's error. If empty, 0.001, or 0.03 in half precision.
  std::optional<double> tolerance;
  /// In fp16, these stay in fp32. Each is an op's type in ML Program, an op's name, or the path of a module such as
  /// "layers.3.mlp". One that matches nothing is an error.
  std::vector<std::string> keep_fp32;
  /// The passes after which to print the graph to standard error, or "all". One that does not run is an error.
  std::vector<std::string> print_after;
  /// Of a source with several functions, the one to convert. If empty, all of them, unless the format has no functions
  /// or the options describe one interface; then the default one.
  std::string function;
  /// The verified model is then compressed, with the samples for calibration.
  std::optional<compression::Goal> compression;
  /// For an ML Program or Core AI: chooses the forms that suit this unit.
  std::optional<Unit> optimize_for;
  FixedInputs fixed_inputs;
  /// Makes each random draw an input: "noise", "noise_1" and so on.
  bool noise_as_input = false;
  std::optional<DetectorSpec> detector;
};

/// A function of a model that is to become one of several in a file.
struct FunctionSpec {
  std::string name;
  std::filesystem::path model;
  /// If empty, the model's default.
  std::string source_function;
};

/// These mean what they do in `ConvertOptions`.
struct VerifyOptions {
  std::vector<NamedTensors> more_samples;
  std::optional<double> tolerance;
  std::function<void(std::string_view)> progress;
  /// The function of either model that has several.
  std::string function;
};

}  // namespace transom
