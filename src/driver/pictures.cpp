#include "driver/pictures.h"

#include <algorithm>

#include "compose/resample.h"
#include "runtime/executor.h"
#include "tensor/images.h"

namespace transom {
namespace {

/// Of [1, channels, height, width].
Tensor resized_image(const Tensor& image, int64_t height, int64_t width, Resizing how) {
  Builder b;
  Value x = b.cast(b.input(Type::of(image)), DType::f32);
  if (how == Resizing::crop) {
    const int64_t rows = std::clamp<int64_t>(image.shape()[3] * height / width, 1, image.shape()[2]);
    const int64_t columns = std::clamp<int64_t>(image.shape()[2] * width / height, 1, image.shape()[3]);
    x = b.slice(b.slice(x, 2, (image.shape()[2] - rows) / 2, rows), 3, (image.shape()[3] - columns) / 2, columns);
  }
  x = compose::resize(b, x, {{2, height}, {3, width}},
                      {.kernel = compose::ResizeKernel::linear,
                       .alignment = compose::Alignment::centres,
                       .antialias = true,
                       .exclude_outside = true});
  const Value pixels = b.unary(UnaryFn::round, x);
  return Executor(std::move(b).finish({pixels})).run({image})[0];
}

bool takes(const Signature& signature, const Shape& image, int64_t height, int64_t width) {
  const auto is_listed = [&](const Bindings& sizes) {
    const Ints listed = sizes.evaluate(image);
    return listed[2] == height && listed[3] == width;
  };
  return image[2].range().contains(height) && image[3].range().contains(width) &&
         (signature.enumerated_sizes.empty() || std::ranges::any_of(signature.enumerated_sizes, is_listed));
}

}  // namespace

NamedTensors resize_pictures(const Program& program, NamedTensors inputs, Resizing how) {
  const Signature& signature = program.signature;
  check(!signature.input_images.empty(),
        "the model has no image input to resize a picture for; convert it with --image");
  for (size_t i = 0; i < inputs.size(); ++i) {
    auto& [name, tensor] = inputs[i];
    const size_t slot = name.empty() ? i : std::ranges::find(signature.inputs, name) - signature.inputs.begin();
    const auto layout = signature.input_images.find(slot);
    if (layout == signature.input_images.end() || !is_picture(tensor)) continue;
    const Shape& shape = program.graph.inputs()[slot].shape();
    if (takes(signature, shape, tensor.shape()[0], tensor.shape()[1])) continue;
    const Ints wanted = signature.default_sizes.evaluate(shape);
    tensor = resized_image(image_from_picture(tensor, layout->second), wanted[2], wanted[3], how);
  }
  return inputs;
}

}  // namespace transom
