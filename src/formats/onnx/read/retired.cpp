// The experimental ops that ONNX dropped in opset 10, and that old files still have.

#include "compose/activations.h"
#include "formats/onnx/read/table.h"
#include "tensor/cast.h"

namespace transom::onnx {
namespace {

Results image_scaler(OnnxNode& n) {
  const Value x = n.input(0);
  const Value scaled = n.b.mul(x, n.real("scale", 1));
  const std::vector<double> bias = n.reals("bias");
  if (bias.empty()) return scaled;
  return n.b.add(scaled, n.b.along_axis(n.b.constant(tensor_of(x.dtype(), {std::ssize(bias)}, bias)), 1, x.rank()));
}

/// The border is left, top, right and bottom. A `scale` is the height and the width that stay.
Results crop(OnnxNode& n) {
  const Value x = n.input(0);
  const Ints border = n.integers("border");
  const Ints kept = n.integers("scale", {});
  check(x.rank() == 4 && border.size() == 4 && (kept.empty() || kept.size() == 2), "cannot crop {} by [{}]", x.type(),
        join(border));
  const Dim height = kept.empty() ? x.dim(2) - border[1] - border[3] : kept[0];
  const Dim width = kept.empty() ? x.dim(3) - border[0] - border[2] : kept[1];
  return n.b.slice(n.b.slice(x, 2, border[1], height), 3, border[0], width);
}

Results parametric_softplus(OnnxNode& n) {
  return n.b.mul(n.b.unary(UnaryFn::softplus, n.b.mul(n.input(0), n.real("beta", 1))), n.real("alpha", 1));
}

constexpr OnnxOp kOps[] = {
    {"ImageScaler", image_scaler},
    {"Crop", crop},
    {"Affine",
     [](OnnxNode& n) -> Results { return n.b.add(n.b.mul(n.input(0), n.real("alpha", 1)), n.real("beta", 0)); }},
    {"Scale", [](OnnxNode& n) -> Results { return n.b.mul(n.input(0), n.real("scale", 1)); }},
    {"ScaledTanh",
     [](OnnxNode& n) -> Results {
       return compose::scaled_tanh(n.b, n.input(0), n.real("alpha", 1), n.real("beta", 1));
     }},
    {"ParametricSoftplus", parametric_softplus},
};

}  // namespace

Family retired_ops() { return kOps; }

}  // namespace transom::onnx
