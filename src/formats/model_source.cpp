#include "formats/model_source.h"

#include <algorithm>
#include <span>

#include "formats/torch/storage.h"
#include "io/foreign_files.h"
#include "io/proto.h"
#include "io/staged_output.h"
#include "io/zip.h"
#include "support/error.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCompiledMark = "coremldata.bin";
constexpr std::string_view kCompiled =
    "this is a compiled .mlmodelc, which cannot be read; use the .mlpackage or .mlmodel that it was made from";

std::vector<std::string> named_like_models(std::vector<std::string> names) {
  std::erase_if(names, [](const std::string& name) {
    return std::ranges::none_of(all_formats(), [&](const Format* format) {
      return std::ranges::any_of(format->extensions, [&](std::string_view ending) { return name.ends_with(ending); });
    });
  });
  return names;
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kListed = 5;
  return join(std::span(names).first(std::min(names.size(), kListed))) + (names.size() > kListed ? ", ..." : "");
}

ModelSource in_plain_file(const StoredModel& stored) {
  const Bytes& file = stored.file;
  expect_downloaded(file);
  for (const Format* format : all_formats()) {
    if (format->detect(stored)) return {.format = format, .stored = stored};
  }
  const std::string foreign = describe_foreign(file);
  check(foreign.empty(), "{}", foreign);
  // Both formats start with their version, in field 1.
  if (file.view().starts_with('\x08')) {
    const std::string fault = fault_in_message(file.view());
    fail("this starts as an ONNX or Core ML model, but {}",
         fault.empty() ? fmt::format("has no graph, so it is probably truncated; {}", kFetchAgain) : fault);
  }
  fail(
      "this is not a model that Transom reads: a .pt2 from torch.export.save, TorchScript from torch.jit.save, an ONNX "
      "file, an .mlpackage, an .mlmodel or an .aimodel");
}

std::vector<const Format*> package_formats() {
  std::vector<const Format*> formats(all_formats().begin(), all_formats().end());
  std::erase_if(formats, [](const Format* format) { return format->manifest.empty(); });
  return formats;
}

/// The model inside may be of another format than the package is, as a NeuralNetwork in an .mlpackage is.
ModelSource in_package(const Format& format, Folder package) {
  package.read_all();
  ModelSource source = in_plain_file(format.open_package(package));
  source.package = package;
  return source;
}

ModelSource in_folder(const fs::path& path) {
  check(!fs::exists(path / kCompiledMark), "{}", kCompiled);
  for (const Format* format : package_formats()) {
    const fs::path manifest = path / format->manifest;
    if (fs::exists(fs::symlink_status(manifest))) return in_package(*format, Folder::around(manifest));
  }
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) names.push_back(entry.path().filename());
  std::erase_if(names, is_desktop_litter);
  std::ranges::sort(names);
  check(std::ranges::none_of(names, torch::marks_archive),
        "this folder is a PyTorch archive that was unzipped; use the file itself, or zip the folder again");
  const std::vector<std::string> models = named_like_models(names);
  check(models.empty(), "this is a folder and not a model; give the path of what it holds: {}", first_few(models));
  const auto is_weights = [](std::string_view name) {
    return name.ends_with(".safetensors") || name.ends_with(".bin");
  };
  check(std::ranges::none_of(names, is_weights), "this folder holds weights but no graph; {}", kHowToExport);
  const std::vector<const Format*> packages = package_formats();
  const auto named =
      std::ranges::find(packages, path.extension(), [](const Format* format) { return format->extensions[0]; });
  const Format& meant = named != packages.end() ? **named : *packages[0];
  fail("this folder is not an {}: its {} is missing; copy or download the whole package", meant.extensions[0],
       meant.manifest);
}

/// A zip archive is PyTorch's own, or else is wrapped around one package or one model file.
ModelSource in_archive(const StoredModel& stored) {
  const ZipReader archive(stored.file);
  if (torch::top_folder(archive)) return in_plain_file(stored);
  for (const Format* format : package_formats()) {
    if (const auto package = archive.folder_holding([&](std::string_view name) { return name == format->manifest; }))
      return in_package(*format, Folder(archive).beside(*package + std::string(format->manifest)));
  }
  check(!archive.folder_holding([](std::string_view name) { return name == kCompiledMark; }), "{}", kCompiled);

  const std::vector<std::string> models =
      archive.names().size() == 1 ? archive.names() : named_like_models(archive.names());
  check(models.size() <= 1, "the zip archive holds several models ({}); unzip it and choose one", first_few(models));
  check(!models.empty() && !models[0].ends_with(".npy"),
        "the zip archive holds no model, but {}; if that is a PyTorch model's weights, {}",
        archive.names().empty() ? "is empty" : first_few(archive.names()), kHowToExport);
  const Folder files(archive);
  return with_context([&] { return models[0]; },
                      [&] {
                        return in_plain_file({files.read(models[0]), files.beside(models[0])});
                      });
}

ModelSource find_at(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  check(fs::status_known(status), "it cannot be opened: {}", error.message());
  if (!fs::exists(status)) {
    check(!fs::is_symlink(path), "there is no such file, only a link to {}; {}", fs::read_symlink(path, error).string(),
          kFetchAgain);
    fail("there is no such file");
  }
  if (fs::is_directory(status)) return in_folder(path);
  const StoredModel stored = StoredModel::at(path);
  return ZipReader::looks_like_zip(stored.file) ? in_archive(stored) : in_plain_file(stored);
}

}  // namespace

ModelSource find_written_model(const fs::path& path) {
  ModelSource source = find_at(without_trailing_slash(path));
  source.path = fs::absolute(without_trailing_slash(path));
  source.given_path = path;
  return source;
}

ModelSource find_model(const fs::path& path) {
  ModelSource source = find_written_model(path);
  if (source.format->expect_intact != nullptr) source.format->expect_intact(source.stored);
  return source;
}

}  // namespace transom
