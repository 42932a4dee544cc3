// What the rest of Transom knows about a file format. Each format fills in one `Format` in its own folder, and
// `all_formats` lists it. Code outside this layer asks a format what it can do, and never which one it is.
#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "engine/device_program.h"
#include "export/module.h"
#include "formats/violation.h"
#include "io/folder.h"
#include "io/staged_output.h"
#include "ir/inputs.h"
#include "ir/program.h"
#include "transom/compression.h"
#include "transom/inspection.h"

namespace transom {

struct Format;

/// A model that was found and recognized, and is yet to be read.
struct ModelSource {
  std::filesystem::path path;
  const Format* format;
  StoredModel stored;
  /// The whole of a model that is a folder.
  std::optional<Folder> package;
  /// `path` as the user spelled it, for messages.
  std::filesystem::path given_path;
};

using ShapeReader = std::function<std::optional<Program>(const std::vector<Ints>& shapes)>;

/// One function of a model that was read.
struct ModelFile {
  Program program;
  /// The device rules that it breaks.
  std::vector<Violation> violations;
  /// For formats in which a size may turn out to be 1 and broadcast: see `Fallback`. It gives the same model for
  /// inputs of exactly these shapes, or nothing if the file rules them out.
  ShapeReader read_for_shapes;
  /// The names of all its functions, the default first. Empty for a format that has none.
  std::vector<std::string> functions;
  Metadata metadata;
  /// The oldest iOS that runs it, or its ONNX opset. 0 for other formats.
  int version = 0;
  /// Empty for a format that does not run on the Neural Engine by its own ops.
  std::function<DeviceProgram()> device_program;
};

/// Reads with a request for the shapes.
ShapeReader at_fixed_shapes(std::function<Program(const InputRequests&)> read);

/// How a written file came out.
struct Written {
  /// As in a `Report`.
  std::string target;
  bool chose_oldest_target = false;
  std::vector<std::string> warnings;
  /// For a format with units: each function by its name, the default first.
  std::vector<std::pair<std::string, DeviceProgram>> device_programs;
};

struct StoredWeight {
  /// The first op that reads it.
  std::string user;
  Type type;
  uint64_t bytes;
};

/// What a format can say about a model's inputs and outputs.
struct InterfaceTraits {
  enum class Classifier : uint8_t {
    none,
    /// The scores are the last output unless one is named. The label and the scores, as LABEL_probs, come first.
    label_first,
    /// The scores are the first output unless one is named. The label comes last.
    label_last,
  };

  enum class Images : uint8_t { none, color_bytes, any };
  enum class States : uint8_t { none, float16, any_type };

  Images images = Images::none;
  bool has_ranges = false;
  bool has_enumerated_shapes = false;
  States states = States::none;
  Classifier classifier = Classifier::none;
  bool has_functions = false;
  /// Whether its ops decide which unit of a device runs them.
  bool has_units = false;
  bool needs_upper_bounds = false;
  bool has_optional_inputs = false;
};

struct Writer {
  /// "Core ML", for messages, and "coreml", for JSON.
  std::string_view title;
  std::string_view key;
  InterfaceTraits interface;
  /// What it writes unless it is asked otherwise. Nothing is the model's own types.
  std::optional<Precision> usual_precision;

  /// Fails for an option that does not apply to the format.
  void (*check_options)(const ConvertOptions&);
  Written (*write)(const ModuleToWrite&, const std::filesystem::path&);
  /// What keeps a model out of the format, one line each.
  std::vector<std::string> (*blockers)(const Program&);
  /// Writes a model of this format again as it is. False, with nothing written, if it has to be converted.
  bool (*copy)(const ModelSource&, const std::filesystem::path&);

  /// Whether it writes a compressed weight in its compressed form.
  bool keeps_compressed_weights = false;
  /// For a format whose weights may be a second file, named like the model with this added.
  std::string_view companion_suffix = {};
  StagedOutput::Repoint repoint = nullptr;
  /// Writes a model in which only the weights differ, and returns all of the report but the new size and the deviation.
  CompressionReport (*compress)(const ModelSource&, const std::filesystem::path&, const CompressOptions&) = nullptr;
  /// Writes a model of this format again, with the suppression of overlapping boxes after it.
  void (*add_suppression)(const ModelSource&, const std::filesystem::path&, const DetectorSpec&) = nullptr;
};

struct Format {
  std::string_view name;
  /// Whose ops it has, as `transom ops --format` spells that.
  std::string_view op_set;
  /// The endings of its files' names. The first is what is written.
  std::span<const std::string_view> extensions;

  /// Tells from the content, and fails only for a file that is of its kind and cannot be read.
  bool (*detect)(const StoredModel&);
  /// `samples` give shapes to a file that has none.
  ModelFile (*read)(const StoredModel&, const InputRequests&, const NamedTensors& samples);
  /// Null where another format of the same op set lists them.
  SupportedOps (*ops)() = nullptr;

  /// For a format that is a folder: the file that marks it, and the way from there to the model.
  std::string_view manifest = {};
  StoredModel (*open_package)(const Folder&) = nullptr;
  /// For a format with a checksum: fails if that is wrong.
  void (*expect_intact)(const StoredModel&) = nullptr;

  /// For a format that holds code and no shapes, and is read anew for each set of shapes: the names of the inputs of a
  /// file that has no example either.
  std::optional<std::vector<std::string>> (*inputs_without_shapes)(const Bytes&) = nullptr;
  /// Whether its files run on devices, whose rules `read` checks.
  bool has_device_rules = false;
  /// For a format whose graph does not show the types that its file has.
  std::vector<StoredWeight> (*stored_weights)(const StoredModel&) = nullptr;
  /// Null if it is only read.
  const Writer* writer = nullptr;

  bool takes_shapes_from_samples() const { return inputs_without_shapes != nullptr; }
};

std::span<const Format* const> all_formats();

/// The format that an output's extension names.
const Format& format_to_write(const std::filesystem::path& path);

}  // namespace transom
