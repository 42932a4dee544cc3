#include "runtime/feed.h"

#include <algorithm>

#include "runtime/executor.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor/cast.h"
#include "tensor/images.h"

namespace transom {
namespace {

void expect_representable(const Tensor& tensor, const Tensor& narrowed) {
  if (tensor.dtype() == narrowed.dtype()) return;
  const std::vector<double> before = to_doubles(tensor);
  const std::vector<double> after = to_doubles(narrowed);
  const auto changed = std::ranges::mismatch(before, after).in1;
  if (changed != before.end()) fail("the value {} does not fit {}", *changed, narrowed.dtype());
}

}  // namespace

Tensor conform(const Tensor& tensor, const Type& type) {
  if (is_complex(tensor.dtype()) && !is_complex(type.dtype)) {
    check(tensor.rank() + 1 == type.rank() && type.shape.back() == 2, "it is {}, and cannot take complex numbers",
          type);
    return conform(as_real_pairs(tensor), type);
  }
  const Tensor result = cast(tensor, type.dtype);
  if (is_integer(type.dtype)) expect_representable(tensor, result);
  const bool is_scalar = tensor.size() == 1 && tensor.rank() <= 1 && type.rank() <= 1;
  return is_scalar ? result.reshaped(Ints(type.rank(), 1)) : result;
}

void expect_enumerated(const Program& program, const Tensors& inputs) {
  const std::vector<Bindings>& options = program.signature.enumerated_sizes;
  if (options.empty()) return;
  const auto shapes_at = [&](const Bindings& sizes) {
    std::vector<Shape> shapes;
    for (const Value input : program.graph.inputs()) shapes.push_back(Shape::of(sizes.evaluate(input.shape())));
    return join(shapes, " and ");
  };
  std::vector<Shape> given;
  for (const Tensor& input : inputs) given.push_back(Shape::of(input.shape()));
  std::vector<std::string> allowed;
  for (const Bindings& sizes : options) allowed.push_back(shapes_at(sizes));
  check(std::ranges::count(allowed, join(given, " and ")) > 0,
        "the model does not take {}; its enumerated shapes are: {}", join(given, " and "), join(allowed, "; "));
}

Tensors with_defaults(const Program& program, const std::vector<std::optional<Tensor>>& given) {
  const Signature& signature = program.signature;
  const Values& inputs = program.graph.inputs();
  Tensors tensors;
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i]) {
      tensors.push_back(*given[i]);
      continue;
    }
    const auto value = signature.input_defaults.find(i);
    check(value != signature.input_defaults.end(), "the input \"{}\" ({}) is missing", signature.inputs[i],
          inputs[i].type());
    const Ints shape = signature.default_sizes.evaluate(inputs[i].shape());
    tensors.push_back(tensor_of(inputs[i].dtype(), shape, std::vector<double>(element_count(shape), value->second)));
  }
  return tensors;
}

std::vector<std::optional<Tensor>> arrange(const Program& program, const NamedTensors& given) {
  const std::vector<std::string>& names = program.signature.inputs;
  std::vector<std::optional<Tensor>> tensors(names.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string& name = given[i].first;
    const size_t slot = name.empty() ? i : std::ranges::find(names, name) - names.begin();
    check(slot < names.size(), "the model has no input {}; its inputs are: {}",
          name.empty() ? std::to_string(i) : fmt::format("\"{}\"", name), join(names));
    check(!tensors[slot], "the input \"{}\" is given twice", names[slot]);
    const auto image = program.signature.input_images.find(slot);
    const bool is_image = image != program.signature.input_images.end();
    const Tensor tensor =
        is_image && is_picture(given[i].second) ? image_from_picture(given[i].second, image->second) : given[i].second;
    tensors[slot] = with_context([&] { return fmt::format("input \"{}\"", names[slot]); },
                                 [&] { return conform(tensor, program.graph.inputs()[slot].type()); });
  }
  return tensors;
}

}  // namespace transom
