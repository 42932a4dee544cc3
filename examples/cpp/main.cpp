// Converts the example model, and runs the written file at a size that the export did not see.
//
// Usage: convert_and_run examples/inpainter.pt2 inpainter.onnx

#include <algorithm>
#include <iostream>

#include <transom/transom.h>

namespace {

transom::Tensor filled(std::vector<int64_t> shape, float value) {
  transom::Tensor tensor(transom::DType::f32, std::move(shape));
  std::fill_n(tensor.mutable_data<float>(), tensor.size(), value);
  return tensor;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3) {
    std::cerr << "usage: convert_and_run SOURCE DESTINATION\n";
    return 2;
  }
  std::cout << transom::convert(arguments[1], arguments[2]).str() << '\n';

  const transom::Session session(transom::load(arguments[2]));
  const transom::NamedTensors inputs{{"image", filled({1, 3, 90, 75}, 0.5F)}, {"mask", filled({1, 1, 90, 75}, 0)}};
  for (const auto& [name, tensor] : session.run(inputs))
    std::cout << name << " has " << tensor.size() << " values, and starts with " << tensor.data<float>()[0] << '\n';
  return 0;
} catch (const transom::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
