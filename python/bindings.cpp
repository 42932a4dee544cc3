// The private module `transom._core`. Arrays cross as (name, dtype, shape, bytes), so that NumPy's types stay in
// Python.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "api/model.h"
#include "api/training.h"
#include "arrays.h"
#include "compression_bindings.h"
#include "driver/built_program.h"
#include "driver/convert.h"
#include "formats/coreml/formats.h"
#include "formats/model_file.h"
#include "formats/spec.h"
#include "formats/torch/output_names.h"
#include "interrupts.h"
#include "io/json.h"
#include "mil_bindings.h"
#include "onnx_bindings.h"
#include "options.h"
#include "runtime/draws.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/images.h"
#include "tensor/memory.h"
#include "training_bindings.h"
#include "transom/transom.h"

namespace nb = nanobind;

namespace transom {
namespace {

using Path = std::filesystem::path;

nb::list run(const Session& session, const std::vector<Array>& inputs) {
  const NamedTensors arguments = borrow(inputs);
  NamedTensors outputs;
  {
    const nb::gil_scoped_release unlocked;
    outputs = session.run(arguments);
  }
  return to_python(outputs);
}

/// The arrays of the states belong to one `State`, and may be changed in place. The others are returned as second
/// result.
nb::tuple run_with_states(const Session& session, const std::vector<Array>& inputs, const std::vector<Array>& states) {
  const NamedTensors arguments = borrow(inputs);
  NamedTensors state = borrow(states);
  std::vector<std::weak_ptr<std::byte>> marks;
  for (auto& [name, tensor] : state) {
    const std::shared_ptr<std::byte> mark = as_writable({std::make_shared<Tensor>(tensor), tensor.mutable_data()});
    tensor = Tensor(tensor.dtype(), tensor.shape(), tensor.data(), mark);
    marks.push_back(mark);
  }
  NamedTensors outputs;
  {
    const nb::gil_scoped_release unlocked;
    outputs = session.run(arguments, state);
  }
  // A borrowed array that comes out in another place is to be copied, and not handed over.
  std::vector<std::shared_ptr<std::byte>> still_borrowed;
  for (const auto& mark : marks) still_borrowed.push_back(mark.lock());
  NamedTensors replaced;
  for (size_t i = 0; i < state.size(); ++i) {
    if (state[i].second.data() != static_cast<const void*>(std::get<3>(states[i]).data()))
      replaced.push_back(std::move(state[i]));
  }
  return nb::make_tuple(to_python(outputs), to_python(replaced));
}

/// `function` takes and returns a list of arrays. It returns a string if the model refuses them.
Tensors call_original(nb::handle function, const Tensors& inputs) {
  NamedTensors unnamed;
  for (const Tensor& input : inputs) unnamed.emplace_back("", input);
  const nb::gil_scoped_acquire locked;
  const nb::object result = call_python([&] { return function(to_python(unnamed)); });
  if (nb::isinstance<nb::str>(result)) fail("{}", nb::cast<std::string>(result));
  Tensors outputs;
  for (const auto& [name, borrowed] : borrow(nb::cast<std::vector<Array>>(result))) {
    Tensor& copy = outputs.emplace_back(borrowed.dtype(), borrowed.shape());
    std::copy_n(borrowed.data(), borrowed.byte_size(), copy.mutable_data());
  }
  return outputs;
}

/// `model` is an `mb.program` or a training session.
ProgramReader reader_of(nb::handle model) {
  if (nb::isinstance<TrainingSession>(model)) return TrainingAccess::reader_of(nb::cast<const TrainingSession&>(model));
  return [built = nb::cast<BuiltProgram>(model)](const InputRequests& requests, const NamedTensors& /*samples*/) {
    return built.read(requests);
  };
}

/// `function` is a `transom._module.Function`, which has to outlive the result.
FunctionSource function_source(nb::handle function) {
  const Json request = Json::parse(nb::cast<std::string>(function.attr("request")));
  FunctionSource source{.name = nb::cast<std::string>(function.attr("name")), .options = options_in(request)};
  source.options.samples = borrow(nb::cast<std::vector<Array>>(function.attr("sample")));
  for (const auto& sample : nb::cast<std::vector<std::vector<Array>>>(function.attr("more_samples")))
    source.options.more_samples.push_back(borrow(sample));
  source.fixed_functions = nb::cast<decltype(source.fixed_functions)>(function.attr("fixed_functions"));
  source.has_enough_samples = nb::cast<bool>(function.attr("has_enough_samples"));
  source.has_half_states = nb::cast<bool>(function.attr("has_half_states"));
  if (const nb::handle original = function.attr("original"); !original.is_none())
    source.original = [original](const Tensors& tensors) { return call_original(original, tensors); };
  const nb::object model = function.attr("model");
  if (nb::isinstance<ModelSource>(model)) {
    source.source = nb::cast<ModelSource>(model);
    source.shown_name = source.source.given_path;
  } else {
    source.reader = reader_of(model);
    source.shown_name = nb::isinstance<TrainingSession>(model) ? "the trained model" : "mb.program";
  }
  return source;
}

std::tuple<std::string, std::string> convert_functions(const nb::list& functions, const Metadata& metadata,
                                                       const Path& destination, nb::handle may_use_fp16,
                                                       nb::handle progress) {
  ModuleSource module{.metadata = metadata};
  for (const nb::handle function : functions) {
    ConvertOptions& options = module.functions.emplace_back(function_source(function)).options;
    if (!may_use_fp16.is_none()) {
      options.may_use_fp16 = [&](const OpSummary& op) {
        return call_python([&] {
          return nb::cast<bool>(
              may_use_fp16(op.type, printable(op.name), printable(op.module), printable(op.source_op)));
        });
      };
    }
    // This also lets Ctrl-C in between steps.
    options.progress = [&](std::string_view step) { call_python([&] { progress(printable(step)); }); };
  }
  const nb::gil_scoped_release unlocked;
  const Report report = convert_module(std::move(module), destination);
  return {report.json(), report.str()};
}

std::tuple<std::string, std::string> combine_models(
    const std::vector<std::tuple<std::string, Path, std::string>>& listed, const Path& destination) {
  std::vector<FunctionSpec> functions;
  for (const auto& [name, model, source_function] : listed) functions.push_back({name, model, source_function});
  const Report report = combine(functions, destination);
  return {report.json(), report.str()};
}

std::vector<Path> write_parts(const ModelSource& source, const Path& folder, std::optional<uint64_t> most_bytes,
                              const std::optional<std::string>& prefix, const std::string& function, bool verify) {
  return split_source(source, folder, {most_bytes, prefix, function, verify}).parts;
}

/// What `predict` needs to know beyond the names.
nb::dict traits_of(const Model& model) {
  const auto images = [](const std::vector<std::string>& names, const std::map<size_t, ColorLayout>& layouts) {
    nb::dict by_name;
    for (const auto& [position, layout] : layouts) by_name[names[position].c_str()] = static_cast<int>(layout);
    return by_name;
  };
  nb::dict traits;
  traits["input_images"] = images(model.input_names(), model.input_images());
  traits["output_images"] = images(model.output_names(), model.output_images());
  traits["state_count"] = model.state_count();
  if (const std::optional<Classes>& classes = model.classes())
    traits["classes"] = std::tuple(classes->labels, classes->label_output, classes->scores_output);
  return traits;
}

nb::list to_picture(const std::vector<Array>& image, int layout) {
  return to_python({{"", picture_from_image(borrow(image).at(0).second, static_cast<ColorLayout>(layout))}});
}

std::vector<std::string> leaf_names(const std::vector<std::vector<std::string>>& paths,
                                    const std::vector<std::string>& taken) {
  torch::OutputNamer namer(taken);
  std::vector<std::string> names;
  for (const std::vector<std::string>& path : paths) names.push_back(namer.name(path));
  return names;
}

nb::tuple spec_and_weights(const ModelSource& source) {
  const Spec spec = spec_of(source);
  return nb::make_tuple(nb::bytes(spec.encoded.data(), spec.encoded.size()), spec.weights_folder.string());
}

void copy_package(const ModelSource& source, const Path& path) {
  using_source(source.given_path, source, [&] { source.package.value_or(Folder()).copy_to(path); });
}

void save_spec_file(const nb::bytes& encoded, const std::string& weights_folder, const Path& path, bool check_shapes) {
  save_spec({{encoded.c_str(), encoded.size()}, weights_folder}, path, check_shapes);
}

void define(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  // Scripts that were written for other converters catch one of these two.
  const nb::exception<Error> error(module, "Error",
                                   nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_RuntimeError)));
  const nb::exception<VerificationError> mismatch(module, "VerificationError", error);
  const nb::exception<InternalError> bug(module, "InternalError", PyExc_RuntimeError);

  nb::class_<ModelSource>(module, "ModelSource")
      .def_prop_ro("extension", [](const ModelSource& source) { return std::string(source.format->extensions[0]); })
      .def_prop_ro("is_writable", [](const ModelSource& source) { return source.format->writer != nullptr; })
      .def_prop_ro("has_spec", coreml::has_spec)
      .def_prop_ro("has_weights_folder",
                   [](const ModelSource& source) { return source.package && source.stored.folder.contains("weights"); })
      .def("spec", spec_and_weights)
      .def("copy_package", copy_package, Unlocked());
  nb::class_<Model>(module, "Model")
      .def_prop_ro("input_names", &Model::input_names)
      .def_prop_ro("output_names", &Model::output_names)
      .def_prop_ro("function_names", &Model::function_names)
      .def_prop_ro("metadata", &Model::metadata)
      .def("make_state", [](const Model& model) { return to_python(model.make_state()); })
      .def_prop_ro("traits", traits_of)
      .def("save", &Model::save, Unlocked());
  nb::class_<Session>(module, "Session")
      .def(nb::init<const Model&>())
      .def("run", run)
      .def("run_with_states", run_with_states);
  module.def("open_source", open_source, Unlocked());
  module.def("load", load_source, Unlocked());
  module.def("convert", convert_functions, nb::arg("functions"), nb::arg("metadata"), nb::arg("destination"),
             nb::arg("may_use_fp16").none(), nb::arg("progress"));
  module.def("combine", combine_models, Unlocked());
  module.def("split", write_parts, nb::arg("source"), nb::arg("folder"), nb::arg("most_bytes").none(),
             nb::arg("prefix").none(), nb::arg("function"), nb::arg("verify"), Unlocked());
  module.def("printable_lines", [](const std::string& text) { return printable_lines(text); });
  module.def("to_picture", to_picture);
  module.def("pinned_draws", [](bool is_normal, const Ints& shape) {
    return to_python({{"", pinned_draws(is_normal ? Distribution::normal : Distribution::uniform, shape)}});
  });
  module.def("read_labels", read_labels);
  module.def("leaf_names", leaf_names);
  module.def("release_free_memory", release_free_memory);
  module.def("save_spec", save_spec_file);
  define_mil(module);
  define_onnx(module);
  define_compression(module);
  define_training(module);
  module.attr("version") = version();
}

}  // namespace
}  // namespace transom

NB_MODULE(_core, module) { transom::define(module); }
