// The private module `transom._core`. Arrays cross as (name, dtype, shape, bytes), so that NumPy's types stay in
// Python.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "api/convert.h"
#include "base/cast.h"
#include "base/error.h"
#include "mil_bindings.h"
#include "transom/transom.h"

namespace nb = nanobind;

namespace transom {
namespace {

using Path = std::filesystem::path;
using Array =
    std::tuple<std::string, std::string, Ints, nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>>;
using Input = std::tuple<std::string, std::optional<std::vector<AxisSpec>>, std::optional<std::string>>;
using Size = std::tuple<std::string, int64_t, std::optional<int64_t>, std::optional<int64_t>>;
using Output = std::tuple<std::string, std::optional<std::string>>;

DType dtype_named(const std::string& name) {
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) fail("the dtype {} is not supported", name);
  return *dtype;
}

/// The tensors borrow the arrays' memory, which the caller holds for the length of the call.
NamedTensors borrow(const std::vector<Array>& arrays) {
  NamedTensors tensors;
  for (const auto& [name, dtype, shape, bytes] : arrays) {
    const std::string_view contents(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    tensors.emplace_back(name, tensor_from_bytes(dtype_named(dtype), shape, contents, nullptr));
  }
  return tensors;
}

nb::list to_python(const NamedTensors& tensors) {
  nb::list arrays;
  for (const auto& [name, original] : tensors) {
    const Tensor tensor = original.dtype() == DType::bf16 ? cast(original, DType::f32) : original;
    arrays.append(nb::make_tuple(name, std::string(long_name(tensor.dtype())), tensor.shape(),
                                 nb::bytearray(tensor.data(), tensor.byte_size())));
  }
  return arrays;
}

nb::list run(const Session& session, const std::vector<Array>& inputs) {
  const NamedTensors arguments = borrow(inputs);
  NamedTensors outputs;
  {
    const nb::gil_scoped_release unlocked;
    outputs = session.run(arguments);
  }
  return to_python(outputs);
}

/// `function` takes and returns a list of arrays. It returns a string if the model refuses them.
Tensors call_original(nb::handle function, const Tensors& inputs) {
  NamedTensors unnamed;
  for (const Tensor& input : inputs) unnamed.emplace_back("", input);
  const nb::gil_scoped_acquire locked;
  const nb::object result = function(to_python(unnamed));
  if (nb::isinstance<nb::str>(result)) fail("{}", nb::cast<std::string>(result));
  Tensors outputs;
  for (const auto& [name, borrowed] : borrow(nb::cast<std::vector<Array>>(result))) {
    Tensor& copy = outputs.emplace_back(borrowed.dtype(), borrowed.shape());
    std::copy_n(borrowed.data(), borrowed.byte_size(), copy.mutable_data());
  }
  return outputs;
}

std::optional<DType> dtype_if_named(const std::optional<std::string>& name) {
  return name ? std::optional(dtype_named(*name)) : std::nullopt;
}

std::tuple<std::string, std::string> convert_file(const Path& source, const Path& destination,
                                                  const std::vector<Input>& inputs, const std::vector<Size>& sizes,
                                                  const std::vector<Output>& outputs, std::optional<bool> half,
                                                  std::optional<int> ios, std::optional<int> opset, bool verify,
                                                  const std::vector<Array>& samples, nb::handle original,
                                                  bool is_eager) {
  ConvertOptions options{.ios = ios, .opset = opset, .verify = verify, .samples = borrow(samples)};
  for (const auto& [name, shape, dtype] : inputs) options.inputs.push_back({name, shape, dtype_if_named(dtype)});
  for (const auto& [name, dtype] : outputs) options.outputs.push_back({name, dtype_if_named(dtype)});
  for (const auto& [name, lowest, highest, usual] : sizes) options.sizes.push_back({name, lowest, highest, usual});
  if (half) options.precision = *half ? Precision::fp16 : Precision::fp32;
  Original live{.is_eager = is_eager};
  if (!original.is_none()) live.run = [&](const Tensors& tensors) { return call_original(original, tensors); };
  const nb::gil_scoped_release unlocked;
  const Report report = convert_live(source, destination, options, live);
  return {report.json(), report.str()};
}

void define(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  const nb::exception<Error> error(module, "Error");
  const nb::exception<VerificationError> mismatch(module, "VerificationError", error);

  nb::class_<Model>(module, "Model")
      .def_prop_ro("input_names", &Model::input_names)
      .def_prop_ro("output_names", &Model::output_names)
      .def("save", &Model::save, Unlocked());
  nb::class_<Session>(module, "Session").def(nb::init<const Model&>()).def("run", run);
  module.def("load", load, Unlocked());
  module.def("convert", convert_file, nb::arg("source"), nb::arg("destination"), nb::arg("inputs"), nb::arg("sizes"),
             nb::arg("outputs"), nb::arg("half").none(), nb::arg("ios").none(), nb::arg("opset").none(),
             nb::arg("verify"), nb::arg("samples"), nb::arg("original").none(), nb::arg("is_eager"));
  define_mil(module);
  module.attr("version") = version();
}

}  // namespace
}  // namespace transom

NB_MODULE(_core, module) { transom::define(module); }
