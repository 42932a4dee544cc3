#include "formats/model_file.h"

#include "io/foreign_files.h"

namespace transom {

namespace fs = std::filesystem;

ModelFile read_model(const fs::path& path, const InputRequests& requests, const NamedTensors& samples) {
  return read_model(find_model(path), requests, samples);
}

ModelFile read_model(const ModelSource& source, const InputRequests& requests, const NamedTensors& samples) {
  ModelFile file = source.format->read(source.stored, requests, samples);
  if (file.functions.empty()) function_position({}, requests.function);
  // Neither Python nor a written file can hold a name that is not text.
  for (auto* names : {&file.program.signature.inputs, &file.program.signature.outputs}) {
    for (std::string& name : *names) name = is_text(name) ? name : printable(name);
  }
  return file;
}

void in_file(const fs::path& path, FunctionRef<void()> work) {
  try {
    work();
  } catch (const VerificationError&) {
    throw;
  } catch (const InternalError& error) {
    throw InternalError(fmt::format("{}: {}", printable(path.string()), error.what()));
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory", path.string());
  } catch (const std::logic_error& error) {
    // Readers leave some bounds to the containers' own checks, so this can come from a bad file.
    fail("{}: the model is malformed, or else this is a bug in Transom ({})", path.string(), error.what());
  } catch (const std::exception& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

void using_source(const fs::path& name, const ModelSource& source, FunctionRef<void()> work) {
  in_file(name, [&] {
    source.stored.expect_unchanged();
    try {
      work();
    } catch (const std::exception&) {
      source.stored.expect_unchanged();  // That would be the cause.
      throw;
    }
    source.stored.expect_unchanged();
  });
}

ModelFile open_model(const fs::path& path, const InputRequests& requests, const NamedTensors& samples) {
  ModelFile file;
  in_file(path, [&] { file = read_model(path, requests, samples); });
  return file;
}

ModelSource open_source(const fs::path& path) {
  std::optional<ModelSource> source;
  in_file(path, [&] { source = find_model(path); });
  return *source;
}

uint64_t stored_size(const ModelSource& source) {
  return source.package ? source.package->byte_size() : source.stored.file.size() + source.stored.folder.bytes_read();
}

void expect_source_spared(const StagedOutput& output, const ModelSource& source) {
  source.stored.expect_unchanged();
  const fs::path& destination = output.destination();
  const Writer& writer = *format_to_write(destination).writer;
  const std::string own_name = destination.filename().string();
  std::error_code ignored;
  if (!fs::equivalent(source.path, destination, ignored)) {
    for (const std::string& name : {own_name, own_name + std::string(writer.companion_suffix)}) {
      const fs::path place = destination.parent_path() / name;
      check(!fs::exists(output.path().parent_path() / name, ignored) || !source.stored.folder.has_read(place),
            "{} is a part of {}, so it is not replaced; choose another name or folder for the output", name,
            source.path.filename().string());
    }
  }
}

void commit_model(StagedOutput& output, const ModelSource& source) {
  expect_source_spared(output, source);
  const Writer& writer = *format_to_write(output.destination()).writer;
  writer.repoint != nullptr ? output.commit_with_companion(writer.repoint) : output.commit();
}

}  // namespace transom
