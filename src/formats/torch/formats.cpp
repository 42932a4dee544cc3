#include "formats/torch/formats.h"

#include "formats/torch/aten/table.h"
#include "formats/torch/pt2/reader.h"
#include "formats/torch/script/reader.h"
#include "io/zip.h"

namespace transom::torch {
namespace {

constexpr std::string_view kProgramExtensions[] = {".pt2"};
constexpr std::string_view kScriptExtensions[] = {".pt", ".pth", ".ptl", ".torchscript"};

}  // namespace

const Format kExportedProgram{
    .name = "PyTorch exported program",
    .op_set = "torch",
    .extensions = kProgramExtensions,
    // Any other archive is left to this reader, which tells what it holds.
    .detect = [](const StoredModel& model) { return ZipReader::looks_like_zip(model.file) && !is_script(model.file); },
    .read = [](const StoredModel& model, const InputRequests& requests,
               const NamedTensors& /*samples*/) { return ModelFile{read_pt2(model.file, requests)}; },
    .ops =
        [] {
          return SupportedOps{supported_ops(), supported_ops_by_family()};
        },
};

const Format kTorchScript{
    .name = "TorchScript",
    .op_set = "torch",
    .extensions = kScriptExtensions,
    .detect = [](const StoredModel& model) { return ZipReader::looks_like_zip(model.file) && is_script(model.file); },
    .read = [](const StoredModel& model, const InputRequests& requests,
               const NamedTensors& samples) { return ModelFile{read_script(model.file, requests, samples)}; },
    .inputs_without_shapes = inputs_without_shapes,
};

}  // namespace transom::torch
