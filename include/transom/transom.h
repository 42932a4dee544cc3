#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transom/bench.h"
#include "transom/compression.h"
#include "transom/error.h"
#include "transom/inspection.h"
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
  /// The default first. Empty for a format that has no functions. This object stands for one of them.
  const std::vector<std::string>& function_names() const;
  /// The entries that the model's author added to the file.
  const std::map<std::string, std::string>& metadata() const;
  /// The inputs and the outputs that are images, by position.
  const std::map<size_t, ColorLayout>& input_images() const;
  const std::map<size_t, ColorLayout>& output_images() const;
  const std::optional<Classes>& classes() const;
  /// The inputs, with each picture that an image input does not take brought to that input's default size.
  NamedTensors with_pictures_resized(NamedTensors inputs, Resizing how) const;
  /// The states are the model's last inputs, and their next values are its last outputs.
  size_t state_count() const;
  /// Zeros for each of them.
  NamedTensors make_state() const;

  /// Copies the model's file, or converts it with the default options if `path` has another format's extension.
  /// An existing file is only replaced once the new one is whole.
  void save(const std::filesystem::path& path) const;

 private:
  friend Model load_source(const struct ModelSource& source, const std::string& function);
  friend class Session;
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
  /// For a model with states: takes those from `state`, which `Model::make_state` gave, and puts their next values
  /// there. After an error, `state` is as it was.
  NamedTensors run(const NamedTensors& inputs, NamedTensors& state) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Reads a `.pt2`, TorchScript, ONNX, Core ML or Core AI model. The format is told from the content. Of several
/// functions, it is the one that is named, or else the default.
Model load(const std::filesystem::path& path, const std::string& function = {});

/// Writes `destination`, in the format that its extension names, then reads it back and compares it with the source.
/// After an error, which for a mismatch is a `VerificationError`, nothing at `destination` has changed.
Report convert(const std::filesystem::path& source, const std::filesystem::path& destination,
               const ConvertOptions& options = {});

/// Writes models as the functions of one ML Program or Core AI model, in which equal weights are stored once. The first
/// is the default. Each keeps its precision, and is verified as by `convert`.
Report combine(const std::vector<FunctionSpec>& functions, const std::filesystem::path& destination);

struct SplitOptions {
  /// The limit on each part's size. If empty, there are two parts of about the same size.
  std::optional<uint64_t> most_bytes;
  /// What the parts' names start with, before "chunk1". If empty, the source's name and an underscore.
  std::optional<std::string> prefix;
  /// Of a source with several functions, the only one to keep.
  std::string function;
  bool verify = true;
};

struct SplitResult {
  std::vector<std::filesystem::path> parts;
  Report report;
};

/// Writes a converted model as parts of the same format, which run in order. Each takes inputs of the whole and outputs
/// of earlier parts, by their names. Their chain is verified against the whole.
SplitResult split_model(const std::filesystem::path& source, const std::filesystem::path& folder,
                        const SplitOptions& options = {});

/// Fails unless the extension of `destination` names a format that is written.
void expect_known_extension(const std::filesystem::path& destination);

/// Compares two models, pairing their inputs and outputs by position. A mismatch is not an error: see the report.
Report verify(const std::filesystem::path& source, const std::filesystem::path& converted,
              const NamedTensors& samples = {}, const VerifyOptions& options = {});

/// The lines of a text file that are not blank, trimmed. It is UTF-8, or UTF-16 with a byte order mark.
std::vector<std::string> read_labels(const std::filesystem::path& path);

const char* version();

}  // namespace transom
