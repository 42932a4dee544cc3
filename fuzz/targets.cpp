#include "fuzz/targets.h"

#include <algorithm>

#include "formats/coreai/write/writer.h"
#include "formats/coreml/program/write/writer.h"
#include "formats/model_file.h"
#include "formats/onnx/write/writer.h"
#include "formats/torch/pickle.h"
#include "formats/torch/script/reader.h"
#include "fuzz/bundle.h"
#include "io/digests.h"
#include "io/npy.h"
#include "io/zip.h"
#include "ir/ops/control.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "pictures/files.h"
#include "runtime/executor.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "verify/samples.h"
#include "verify/sizes.h"

namespace transom::fuzz {
namespace {

namespace fs = std::filesystem;

/// A valid model may ask for any amount of time and memory, which would hide the faults.
bool is_cheap(const Graph& graph, const Bindings& sizes) {
  constexpr double kMostElements = 4096;
  const auto is_small = [&](Value value) {
    double count = 1;
    for (const Dim& size : value.shape())
      count *= static_cast<double>(std::max<int64_t>(sizes.find(size).value_or(size.range().highest), 1));
    return count <= kMostElements;
  };
  bool cheap = std::ranges::all_of(graph.inputs(), is_small);
  for_each_node(graph.body(), [&](const Node& node) {
    cheap = cheap && node.op.as<While>() == nullptr && std::ranges::all_of(node.results(), is_small);
  });
  return cheap;
}

void run_if_cheap(const Program& program) {
  const std::optional<Bindings> sizes = choose_sizes(program, SizeChoice::usual);
  if (!sizes || !is_cheap(program.graph, *sizes)) return;
  const Sampler sampler(program);
  Executor(program.graph).run(sampler.make(*sizes));
}

void read_and_run(const fs::path& model, const NamedTensors& samples = {}) {
  in_file(model.filename(), [&] { run_if_cheap(read_model(model, {}, samples).program); });
}

fs::path write_archive(std::string_view input, const fs::path& scratch) {
  ZipWriter archive(scratch / "model.zip");
  for (const auto& [name, contents] : unpack(input)) {
    if (!name.empty()) archive.add("model/" + name, contents);
  }
  archive.close();
  return scratch / "model.zip";
}

/// Only the names listed are written, so that no input chooses a path.
void write_files(std::string_view input, const fs::path& scratch, std::initializer_list<std::string_view> names) {
  for (const auto& [name, contents] : unpack(input)) {
    if (std::ranges::count(names, name) == 0) continue;
    fs::create_directories((scratch / name).parent_path());
    write_file(scratch / name, contents);
  }
}

/// Zip, npy, npz and pickle. The seeds' checksums are zero, which the zip reader takes for absent.
void containers(std::string_view input, const fs::path& scratch) {
  const Bytes bytes{std::string(input)};
  if (input.starts_with('\x80')) {
    torch::Pickle(bytes).globals();
  } else if (!ZipReader::looks_like_zip(bytes)) {
    parse_npy(bytes);
  } else if (input.find("data.pkl") != std::string_view::npos) {
    torch::read_saved_tensors(bytes);
  } else {
    write_file(scratch / "arrays.npz", input);
    read_arrays(scratch / "arrays.npz");
  }
}

void pictures(std::string_view input, const fs::path& /*scratch*/) { read_picture(Bytes(std::string(input))); }

void torchscript(std::string_view input, const fs::path& scratch) {
  const fs::path model = write_archive(input, scratch);
  NamedTensors samples;
  in_file(model.filename(), [&] {
    const Tensor sample = tensor_of(DType::f32, {3, 4}, std::vector<double>(12, 0.5));
    if (const auto names = torch::inputs_without_shapes(Bytes::map(model))) samples.assign(names->size(), {"", sample});
  });
  read_and_run(model, samples);
}

void pt2(std::string_view input, const fs::path& scratch) { read_and_run(write_archive(input, scratch)); }

void onnx_model(std::string_view input, const fs::path& scratch) {
  write_files(input, scratch, {"model.onnx", "model.onnx.data"});
  read_and_run(scratch / "model.onnx");
}

void mlprogram(std::string_view input, const fs::path& scratch) {
  write_files(input, scratch,
              {"Manifest.json", "Data/com.apple.CoreML/model.mlmodel", "Data/com.apple.CoreML/weights/weight.bin"});
  read_and_run(scratch / ".");
}

void neuralnetwork(std::string_view input, const fs::path& scratch) {
  write_files(input, scratch, {"model.mlmodel"});
  read_and_run(scratch / "model.mlmodel");
}

/// A folder without a hash would be refused, so that is computed.
void coreai_model(std::string_view input, const fs::path& scratch) {
  write_files(input, scratch, {"main.mlirb", "metadata.json"});
  if (fs::exists(scratch / "main.mlirb")) write_file(scratch / "main.hash", sha256(Bytes::map(scratch / "main.mlirb")));
  read_and_run(scratch / ".");
}

/// The text form with its size expressions. It is the shortest way to odd graphs, so they also meet the legalizers.
void text(std::string_view input, const fs::path& /*scratch*/) {
  Program program{parse_graph(input)};
  print(program.graph);
  for (size_t i = 0; i < program.graph.inputs().size(); ++i) program.signature.inputs.push_back(fmt::format("x{}", i));
  for (size_t i = 0; i < program.graph.outputs().size(); ++i)
    program.signature.outputs.push_back(fmt::format("y{}", i));
  in_file("text", [&] {
    const std::optional<Bindings> sizes = choose_sizes(program, SizeChoice::usual);
    if (!sizes || !is_cheap(program.graph, *sizes)) return;
    program.signature.default_sizes = *sizes;
    run_if_cheap(program);
    onnx::blockers(program);
    coreml::blockers(program);
    coreai::blockers(program);
  });
}

}  // namespace

Target find_target(std::string_view name) {
  constexpr std::pair<std::string_view, Target> kTargets[] = {
      {"containers", containers}, {"torchscript", torchscript},     {"pt2", pt2},   {"onnx", onnx_model},
      {"mlprogram", mlprogram},   {"neuralnetwork", neuralnetwork}, {"text", text}, {"pictures", pictures},
      {"coreai", coreai_model},
  };
  for (const auto& [known, target] : kTargets) {
    if (known == name) return target;
  }
  fail("there is no fuzz target \"{}\"", name);
}

}  // namespace transom::fuzz
