#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "transom/tensor.h"

namespace transom {

/// A fixed size, or the name of a flexible one. Axes with the same name are equal.
using AxisSpec = std::variant<int64_t, std::string>;

/// Renames or reshapes the model's input at the same position. What is left empty stays as the model has it.
struct InputSpec {
  std::string name;
  std::optional<std::vector<AxisSpec>> shape;
  std::optional<DType> dtype;
};

/// Renames or retypes the model's output at the same position. What is left empty stays as the model has it.
struct OutputSpec {
  std::string name;
  std::optional<DType> dtype;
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

enum class Precision : uint8_t { fp16, fp32 };

struct ConvertOptions {
  std::vector<InputSpec> inputs;
  std::vector<OutputSpec> outputs;
  std::vector<SizeSpec> sizes;
  /// If empty, fp16 for Core ML and the model's own types for ONNX.
  std::optional<Precision> precision;
  /// For Core ML: 15, 16, 17, 18 or 26. If empty, the oldest that can hold the model.
  std::optional<int> ios;
  /// For ONNX. If empty, 18.
  std::optional<int> opset;
  bool verify = true;
  /// Inputs to verify with. Inputs without one get the file's own example or seeded values.
  NamedTensors samples;
  /// Told of each step as it starts.
  std::function<void(std::string_view)> progress;
};

}  // namespace transom
