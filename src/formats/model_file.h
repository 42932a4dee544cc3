#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "formats/model_source.h"
#include "formats/violation.h"
#include "import/inputs.h"
#include "ir/program.h"

namespace transom {

std::string_view format_name(Format format);

/// The format that an output's extension names.
Format format_to_write(const std::filesystem::path& path);

struct ModelFile {
  Format format;
  Program program;
  /// For Core ML.
  std::vector<coreml::Violation> violations;
  /// For formats in which a size may turn out to be 1 and broadcast: see `Fallback`.
  std::function<std::optional<Program>(const std::vector<Ints>& shapes)> read_for_shapes;
};

/// Reads a model of any format, told from its content. Errors do not name the file: see `in_file`.
/// `samples` give shapes to a file that has none.
ModelFile read_model(const std::filesystem::path& path, const InputRequests& requests = {},
                     const NamedTensors& samples = {});

ModelFile read_model(const ModelSource& source, const InputRequests& requests = {}, const NamedTensors& samples = {});

/// Runs `work` so that whatever goes wrong is an `Error` that starts with the file's name.
void in_file(const std::filesystem::path& path, FunctionRef<void()> work);

/// `in_file` for work on a model's data, which fails if its files are overwritten before the work is done.
void using_source(const std::filesystem::path& name, const ModelSource& source, FunctionRef<void()> work);

/// `read_model`, in `in_file`.
ModelFile open_model(const std::filesystem::path& path, const InputRequests& requests = {},
                     const NamedTensors& samples = {});

/// `find_model`, in `in_file`.
ModelSource open_source(const std::filesystem::path& path);

class StagedOutput;
/// Puts a written model in its place, unless that would replace a file that `source` goes on needing.
void commit_model(StagedOutput& output, const ModelSource& source);

class Model;
Model load_source(const ModelSource& source);
const Program& program_of(const Model& model);

std::vector<std::string> supported_ops(Format format);
using OpFamilies = std::vector<std::pair<std::string, std::vector<std::string>>>;
OpFamilies torch_op_families();

}  // namespace transom
