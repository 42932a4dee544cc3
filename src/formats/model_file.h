#pragma once

#include "formats/model_source.h"

namespace transom {

/// Reads a model of any format, told from its content. Errors do not name the file: see `in_file`.
/// `samples` give shapes to a file that has none.
ModelFile read_model(const std::filesystem::path& path, const InputRequests& requests = {},
                     const NamedTensors& samples = {});

ModelFile read_model(const ModelSource& source, const InputRequests& requests = {}, const NamedTensors& samples = {});

/// Runs `work` so that whatever goes wrong starts with the file's name, and is an `Error` unless it is internal.
void in_file(const std::filesystem::path& path, FunctionRef<void()> work);

/// `in_file` for work on a model's data, which fails if its files are overwritten before the work is done.
void using_source(const std::filesystem::path& name, const ModelSource& source, FunctionRef<void()> work);

/// `read_model`, in `in_file`.
ModelFile open_model(const std::filesystem::path& path, const InputRequests& requests = {},
                     const NamedTensors& samples = {});

/// `find_model`, in `in_file`.
ModelSource open_source(const std::filesystem::path& path);

/// Of all its files. It has to have been read.
uint64_t stored_size(const ModelSource& source);

/// Fails if a written model would replace a file that `source` goes on needing.
void expect_source_spared(const StagedOutput& output, const ModelSource& source);

/// Puts a written model in its place, after that check.
void commit_model(StagedOutput& output, const ModelSource& source);

}  // namespace transom
