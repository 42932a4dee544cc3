// Constants, shapes and ranges.

#include <algorithm>
#include <cmath>

#include "formats/onnx/read/table.h"
#include "tensor/cast.h"

namespace transom::onnx {
namespace {

Results constant(OnnxNode& n) {
  if (n.has("value")) return Data{n.tensor("value")};
  if (n.has("sparse_value")) return Data{n.sparse_tensor("sparse_value")};
  if (n.has("value_int")) return n.b.scalar(DType::i64, n.integer("value_int"));
  if (n.has("value_float")) return n.b.scalar(DType::f32, n.real("value_float", 0));
  if (n.has("value_ints")) return n.b.sizes(Shape::of(n.integers("value_ints")));
  check(n.has("value_floats"), "only numbers are supported");
  const std::vector<double> values = n.reals("value_floats");
  return n.b.constant(tensor_of(DType::f32, {std::ssize(values)}, values));
}

Results constant_of_shape(OnnxNode& n) {
  const Value element = n.has("value") ? tensor_in(n.tensor("value")) : n.b.scalar(DType::f32, 0);
  return n.b.expand(n.b.reshape(element, {}), n.input_sizes(0, kAnySize));
}

Results shape(OnnxNode& n) {
  const Shape& all = n.input(0).shape();
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const int64_t axis = n.integer(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + all.rank() : axis, 0, all.rank());
  };
  const int64_t start = bound("start", 0);
  const Shape sizes = all.between(start, std::max(start, bound("end", all.rank())));
  // Ranges cannot always show this, and the arithmetic that follows is simpler for knowing it.
  for (const Dim& size : sizes) n.b.require(less_equal(0, size), "a size is not negative");
  return n.b.sizes(sizes);
}

Results range(OnnxNode& n) {
  Builder& b = n.b;
  const DType dtype = n.input(0).dtype();
  n.expect_default("stash_type", 1);
  if (is_integer(dtype)) {
    const Dim start = n.input_size(0);
    const Dim stop = n.input_size(1);
    return b.cast(b.arange(start, stop, n.input_size(2)), dtype);
  }
  const auto operand = [&](size_t index) { return precise(b, b.reshape(n.input(index), {})); };
  const Value span = b.sub(operand(1), operand(0));
  const Value count = b.max(b.cast(b.unary(UnaryFn::ceil, b.div(span, operand(2))), DType::i64), 0);
  const Value steps = b.cast(b.iota(b.to_sizes(count, kAnySize)[0]), span.dtype());
  return b.cast(b.add(b.mul(steps, operand(2)), operand(0)), dtype);
}

Results eye_like(OnnxNode& n) {
  const Value x = n.input(0);
  check(x.rank() == 2, "needs a matrix, got {}", x.type());
  const Value columns = n.b.unsqueeze(n.b.add(n.b.iota(x.dim(0)), n.integer("k", 0)), 1);
  return n.b.cast(n.b.equal(columns, n.b.iota(x.dim(1))), n.dtype("dtype", x.dtype()));
}

constexpr OnnxOp kOps[] = {
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"Shape", shape},
    {"Size", [](OnnxNode& n) -> Results { return n.b.scalar(DType::i64, n.input(0).shape().product()); }},
    {"Range", range},
    {"EyeLike", eye_like},
};

}  // namespace

Family source_ops() { return kOps; }

}  // namespace transom::onnx
