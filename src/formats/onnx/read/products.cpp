// Matrix products and determinants.

#include "compose/einsum.h"
#include "compose/linalg.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

Results gemm(OnnxNode& n) {
  Builder& b = n.b;
  check(n.input(0).rank() == 2 && n.input(1).rank() == 2, "needs two matrices");
  if (n.opset() < 7) n.ignore("broadcast");  // It only permits what later opsets always do.
  const Value product = b.build(MatMul{n.flag("transA"), n.flag("transB")}, {n.input(0), n.input(1)});
  const double alpha = n.real("alpha", 1);
  const double beta = n.real("beta", 1);
  const DType dtype = is_float(product.dtype()) || (alpha == 1 && beta == 1) ? product.dtype() : DType::f64;
  const auto scaled = [&](Value x, double factor) {
    return factor == 1 ? b.cast(x, dtype) : b.mul(b.cast(x, dtype), factor);
  };
  Value result = scaled(product, alpha);
  if (n.optional_input(2) && beta != 0) result = b.add(result, scaled(n.input(2), beta));
  return b.cast(result, product.dtype());
}

constexpr OnnxOp kOps[] = {
    {"MatMul", [](OnnxNode& n) -> Results { return n.b.matmul(n.input(0), n.input(1)); }},
    {"Gemm", gemm},
    {"Det",
     [](OnnxNode& n) -> Results {
       return n.b.cast(compose::determinant(n.b, precise(n.b, n.input(0))), n.input(0).dtype());
     }},
    {"Einsum", [](OnnxNode& n) -> Results { return compose::einsum(n.b, n.text("equation", ""), n.inputs()); }},
};

}  // namespace

Family product_ops() { return kOps; }

}  // namespace transom::onnx
