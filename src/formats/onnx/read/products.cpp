// Matrix products and determinants.

#include "compose/einsum.h"
#include "compose/linalg.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

Results gemm(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  check((x.rank() == 2 || (x.rank() > 0 && n.opset() >= 29)) && n.input(1).rank() == 2, "needs two matrices");
  if (n.opset() < 7) n.ignore("broadcast");  // It only permits what later opsets always do.
  const MatMul op{n.flag("transA") && x.rank() > 1, n.flag("transB")};
  Value product = b.build(op, {b.reshape(x, x.shape().padded_to(2)), n.input(1)});
  if (x.rank() == 1) product = b.flatten(product);
  const double alpha = n.real("alpha", 1);
  const double beta = n.real("beta", 1);
  const DType dtype = is_float(product.dtype()) || (alpha == 1 && beta == 1) ? product.dtype() : DType::f64;
  const auto scaled = [&](Value term, double factor) {
    return factor == 1 ? b.cast(term, dtype) : b.mul(b.cast(term, dtype), factor);
  };
  Value result = scaled(product, alpha);
  if (n.optional_input(2) && beta != 0) result = b.add(result, scaled(n.input(2), beta));
  return b.cast(result, product.dtype());
}

/// Each row meets every group's matrix, and its own results are picked. Gathering the matrices would copy one for each
/// row.
Results grouped_matmul(OnnxNode& n) {
  Builder& b = n.b;
  const Value groups = b.cast(n.input(2), DType::i64);
  check(n.input(0).rank() == 2 && n.input(1).rank() == 3 && groups.rank() == 2,
        "needs rows, a stack of matrices, and the groups of each row");
  Value all = b.swap_axes(b.build(MatMul{.transpose_b = n.flag("transB")}, {n.input(0), n.input(1)}), 0, 1);
  if (n.optional_input(3)) all = b.add(all, n.input(3));
  return b.build(GatherAlong{1}, {all, b.expand(b.unsqueeze(groups, 2), groups.shape().followed_by({all.dim(2)}))});
}

constexpr OnnxOp kOps[] = {
    {"GroupedMatMul", grouped_matmul},
    {"MatMul", [](OnnxNode& n) -> Results { return n.b.matmul(n.input(0), n.input(1)); }},
    {"Gemm", gemm},
    {"Det",
     [](OnnxNode& n) -> Results {
       return n.b.cast(compose::determinant(n.b, precise(n.b, n.input(0))), n.input(0).dtype());
     }},
    {"com.microsoft.Inverse",
     [](OnnxNode& n) -> Results {
       return n.b.cast(compose::invert(n.b, precise(n.b, n.input(0))).x, n.input(0).dtype());
     }},
    {"Einsum", [](OnnxNode& n) -> Results { return compose::einsum(n.b, n.text("equation", ""), n.inputs()); }},
};

}  // namespace

Family product_ops() { return kOps; }

}  // namespace transom::onnx
