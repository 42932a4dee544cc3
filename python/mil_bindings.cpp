#include "mil_bindings.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "driver/built_program.h"
#include "driver/composite.h"
#include "interrupts.h"
#include "tensor/cast.h"

namespace nb = nanobind;

namespace transom {
namespace {

struct MilBuilder {
  Builder& b;
};

void restore_escaping(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Escaping& escaping) {
    try {
      std::rethrow_exception(escaping.raised);
    } catch (nb::python_error& error) {
      error.restore();
    }
  }
}

nb::object contents_of(Value value) {
  const std::optional<Tensor> known = coreml::mil::known_contents(value);
  if (!known) return nb::none();
  const Tensor tensor = known->dtype() == DType::bf16 ? cast(*known, DType::f32) : *known;
  return nb::make_tuple(std::string(long_name(tensor.dtype())), tensor.shape(),
                        nb::bytearray(tensor.data(), tensor.byte_size()));
}

std::optional<Axes> sizes_in(Value value) {
  const std::optional<Shape> sizes = symbolic_contents(value);
  return sizes ? std::optional(to_axes(*sizes)) : std::nullopt;
}

Value build_constant(MilBuilder& self, const std::string& dtype, const Ints& shape, const nb::bytes& contents) {
  const auto copy = std::make_shared<const std::string>(contents.c_str(), contents.size());
  return self.b.constant(tensor_from_bytes(dtype_named(dtype), shape, *copy, copy));
}

Values build_op(MilBuilder& self, const std::string& type, const coreml::mil::Parameters& parameters,
                const std::string& name) {
  // Inside a PyTorch op, the location is that op's.
  const LocationPtr outer = self.b.location();
  if (outer == nullptr) self.b.set_location(std::make_shared<const Location>(Location{type, name}));
  const Values results = coreml::mil::build_op(self.b, type, parameters);
  if (outer == nullptr && results.size() == 1) self.b.offer_label(results[0], name);
  self.b.set_location(outer);
  return results;
}

Values build_branch(MilBuilder& self, Value condition, nb::handle when_true, nb::handle when_false) {
  return self.b.if_else(
      condition, [&] { return nb::cast<Values>(when_true()); }, [&] { return nb::cast<Values>(when_false()); });
}

Values build_loop(MilBuilder& self, const Values& initial, nb::handle test, nb::handle step) {
  return self.b.while_loop(
      initial, [&](const Values& now) { return nb::cast<Value>(test(now)); },
      [&](const Values& now) { return nb::cast<Values>(step(now)); });
}

TorchResults call_translation(nb::handle translate, const std::string& name, Builder& b, const TorchCall& call) {
  const nb::gil_scoped_acquire locked;
  nb::list operands;
  for (const auto& [keyword, value, is_plain] : call.operands)
    operands.append(nb::make_tuple(keyword, nb::cast(value, nb::rv_policy::copy), is_plain));
  try {
    const nb::object results = translate(MilBuilder{b}, name, call.op, call.in_place, call.node, call.place, operands);
    return {nb::cast<decltype(TorchResults::values)>(results[0]), nb::cast<std::vector<size_t>>(results[1])};
  } catch (const nb::python_error&) {
    throw Escaping{std::current_exception()};
  }
}

/// The registry outlives the interpreter, so it holds no reference: `translate` is a function that its module keeps.
void define_op(const std::string& name, nb::handle translate) {
  define_torch_op(name, translate.is_none() ? Translation() : std::bind_front(call_translation, translate, name));
}

BuiltProgram build_program(const std::vector<std::tuple<std::string, Axes, std::string>>& inputs,
                           const std::vector<std::tuple<std::string, int64_t, std::optional<int64_t>, int64_t>>& sizes,
                           nb::handle body) {
  std::vector<InputSpec> input_specs;
  std::vector<SizeSpec> size_specs;
  input_specs.reserve(inputs.size());
  size_specs.reserve(sizes.size());
  for (const auto& [name, shape, dtype] : inputs) input_specs.push_back({name, shape, dtype_named(dtype)});
  for (const auto& [name, lowest, highest, usual] : sizes) size_specs.push_back({name, lowest, highest, usual});
  return {input_specs, size_specs, [&](Builder& b, const Values& values) {
            return nb::cast<std::vector<std::pair<std::string, Value>>>(body(MilBuilder{b}, values));
          }};
}

}  // namespace

void define_mil(nb::module_& module) {
  // PyTorch keeps a custom op's function until the process ends, and with it the models among its module's variables.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(restore_escaping);
  nb::class_<Value>(module, "Value")
      .def("dtype", [](Value x) { return std::string(long_name(x.dtype())); })
      .def("shape", [](Value x) { return to_axes(x.shape()); })
      .def("contents", contents_of)
      .def("sizes", sizes_in);
  nb::class_<MilBuilder>(module, "MilBuilder")
      .def("constant", build_constant)
      .def("op", build_op)
      .def("cast", [](MilBuilder& self, Value x, const std::string& to) { return self.b.cast(x, dtype_named(to)); })
      .def("size", [](MilBuilder& self, Value x, int axis) { return self.b.scalar(DType::i32, x.dim(axis)); })
      .def("branch", build_branch)
      .def("loop", build_loop);
  nb::class_<BuiltProgram>(module, "BuiltProgram").def("text", &BuiltProgram::str);
  module.def("build_program", build_program);
  module.def("define_torch_op", define_op, nb::arg("name"), nb::arg("translate").none());
  module.def("mil_ops", coreml::mil::buildable_ops);
}

}  // namespace transom
