#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "transom/error.h"
#include "transom/options.h"
#include "transom/report.h"
#include "transom/tensor.h"

namespace transom {

/// A model that was read from a file. Copies share it. It stays the same when its file is replaced or removed. If a
/// large file is overwritten in place, using the model is an error.
class Model {
 public:
  const std::vector<std::string>& input_names() const;
  /// Empty for a scripted model, whose outputs are only known once it has inputs.
  const std::vector<std::string>& output_names() const;

  /// Copies the model's file, or converts it with the default options if `path` has another format's extension.
  /// An existing file is only replaced once the new one is whole.
  void save(const std::filesystem::path& path) const;

 private:
  friend Model load_source(const struct ModelSource& source);
  friend class Session;
  friend const struct Program& program_of(const Model& model);
  struct State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Runs a model on the CPU. `run` may be called from several threads at once.
class Session {
 public:
  explicit Session(const Model& model);

  /// Inputs are cast to their declared types. The outputs come in the model's order.
  NamedTensors run(const NamedTensors& inputs) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Reads a `.pt2`, TorchScript, ONNX or Core ML model. The format is told from the content.
Model load(const std::filesystem::path& path);

/// Writes `destination`, in the format that its extension names, then reads it back and compares it with the source.
/// After an error, which for a mismatch is a `VerificationError`, nothing at `destination` has changed.
Report convert(const std::filesystem::path& source, const std::filesystem::path& destination,
               const ConvertOptions& options = {});

/// Compares two models, pairing their inputs and outputs by position. A mismatch is not an error: see the report.
Report verify(const std::filesystem::path& source, const std::filesystem::path& converted,
              const NamedTensors& samples = {}, const VerifyOptions& options = {});

const char* version();

}  // namespace transom
