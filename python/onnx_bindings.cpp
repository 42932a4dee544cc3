#include "onnx_bindings.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "formats/model_file.h"
#include "formats/onnx/read/reader.h"
#include "io/output.h"
#include "io/staged_output.h"
#include "runtime/executor.h"
#include "runtime/feed.h"

namespace nb = nanobind;

namespace transom {
namespace {

using Path = std::filesystem::path;

constexpr std::string_view kInMessages = "the model";

Program read(const nb::bytes& encoded, const Path& folder, const InputRequests& requests) {
  const Bytes file(std::string(encoded.c_str(), encoded.size()));
  Program program;
  in_file(kInMessages, [&] { program = onnx::read(file, folder, requests); });
  return program;
}

std::vector<std::pair<std::string, Axes>> output_types(const nb::bytes& encoded) {
  // This reading takes a model in training mode too, and folds no weights.
  const Program program = read(encoded, {}, {.training = TrainingRequest{.evaluates = true}});
  std::vector<std::pair<std::string, Axes>> types;
  for (const Value output : std::span(program.graph.outputs()).first(program.signature.outputs.size()))
    types.emplace_back(long_name(output.dtype()), to_axes(output.shape()));
  return types;
}

class OnnxRunner {
 public:
  OnnxRunner(const nb::bytes& encoded, const Path& folder)
      : program_(read(encoded, folder, {})), executor_(program_.graph, program_.signature.inputs, Use::repeatedly) {}

  OnnxRunner(const OnnxRunner&) = delete;
  OnnxRunner& operator=(const OnnxRunner&) = delete;

  nb::list run(const std::vector<Array>& inputs) const {
    const NamedTensors given = borrow(inputs);
    NamedTensors outputs;
    in_file(kInMessages, [&] {
      const nb::gil_scoped_release unlocked;
      Tensors arguments;
      for (const std::optional<Tensor>& tensor : arrange(program_, given)) arguments.push_back(tensor.value());
      for (Tensor& result : executor_.run(arguments))
        outputs.emplace_back(program_.signature.outputs[outputs.size()], std::move(result));
    });
    return to_python(outputs);
  }

 private:
  Program program_;
  Executor executor_;
};

void replace_file(const Path& path, const nb::bytes& contents) {
  in_file(path, [&] {
    StagedOutput output(path);
    write_file(output.path(), {contents.c_str(), contents.size()});
    output.commit();
  });
}

}  // namespace

void define_onnx(nb::module_& module) {
  nb::class_<OnnxRunner>(module, "OnnxRunner")
      .def(nb::init<const nb::bytes&, const Path&>())
      .def("run", &OnnxRunner::run);
  module.def("onnx_output_types", output_types);
  module.def("replace_file", replace_file);
}

}  // namespace transom
