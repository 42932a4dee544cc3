#include <algorithm>


#include "compose/einsum.h"
#include "formats/torch/aten/tensor/families.h"

namespace transom::torch {
namespace {



Value operand_at(Call& c, size_t position) { return c.at(position).tensor().read(c.b); }

Argument matmul(Call& c) { return c.b.matmul(c.self(), operand_at(c, 1)); }

Argument linear(Call& c) {
  const Value x = c.self();
  const Value weight = c.tensor("weight");
  const Value bias = c.optional_tensor("bias");
  if (x.rank() >= 2 && weight.rank() == 2 && (!bias || bias.shape() == Shape{weight.dim(0)})) {
    return c.b.build(Linear{}, bias ? Values{x, weight, bias} : Values{x, weight});
  }
  const Value product = c.b.matmul(x, weight.rank() == 2 ? c.b.transpose(weight, {1, 0}) : weight);
  return bias ? c.b.add(product, bias) : product;
}

/// beta self + alpha product. With a beta of zero, even NaN in `self` is ignored.
Value added_to_self(Call& c, Value product) {
  const Value scaled = c.b.mul(product, c.operand("alpha", product.dtype()));
  const Value beta = c.operand("beta", product.dtype());
  const Value self = c.self();
  return scalar_of(beta) == 0 ? scaled : c.b.add(scaled, c.b.mul(self, beta));
}

Argument addmm(Call& c) {
  // Core ATen spells a linear layer this way, and transposing the weight back costs nothing.
  const Value left = operand_at(c, 1);
  const Value right = operand_at(c, 2);
  const bool is_layer = left.rank() == 2 && right.rank() == 2 && right.produced_by<Transpose>() != nullptr;
  return added_to_self(c,
                       is_layer ? c.b.build(Linear{}, {left, c.b.transpose(right, {1, 0})}) : c.b.matmul(left, right));
}

Argument outer(Call& c) {
  const DType dtype = result_type({c.at(0), c.at(1)});
  return c.b.mul(c.b.unsqueeze(c.at(0).to_value(c.b, dtype), 1), c.at(1).to_value(c.b, dtype));
}

Value contracted(Builder& b, Value x, const Ints& x_axes, Value y, const Ints& y_axes) {
  check(x_axes.size() == y_axes.size() && x.rank() + y.rank() <= 26, "the axes to contract do not fit the operands");
  std::string left;
  std::string right;
  for (int axis = 0; axis < x.rank() + y.rank(); ++axis)
    (axis < x.rank() ? left : right) += static_cast<char>('a' + axis);
  for (size_t i = 0; i < x_axes.size(); ++i)
    right[wrap_axis(y_axes[i], y.rank())] = left[wrap_axis(x_axes[i], x.rank())];
  return compose::einsum(b, left + "," + right, {x, y});
}

Argument inner(Call& c) {
  const Value other = c.tensor("other");
  return c.self().rank() == 0 || other.rank() == 0 ? c.b.mul(c.self(), other)
                                                   : contracted(c.b, c.self(), {-1}, other, {-1});
}

Argument vecdot(Call& c) {
  const Value products = c.b.mul(c.b.conj(c.self()), c.tensor("y"));
  const Ints axis{wrap_axis(c.integer("dim"), products.rank())};
  return c.b.squeeze(c.b.reduce(ReduceFn::sum, products, axis), axis);
}

constexpr AtenOp kOps[] = {
    {"matmul|linalg_matmul(self, other)", matmul},
    {"mm|bmm(self, mat2)", matmul},
    {"mv(self, vec)", matmul},
    {"dot(self, tensor)", matmul},
    {"vdot(self, other)", [](Call& c) -> Argument { return c.b.matmul(c.b.conj(c.self()), c.tensor("other")); }},
    {"linalg_vecdot(x, y, dim=-1)", vecdot},
    {"inner(self, other)", inner},
    {"outer|ger(self, vec2)", outer},
    {"linear(input, weight, bias=None)", linear},
    {"addmm(self, mat1, mat2, beta=1, alpha=1)", addmm},
    {"addmv(self, mat, vec, beta=1, alpha=1)", addmm},
    {"baddbmm(self, batch1, batch2, beta=1, alpha=1)", addmm},
    // The path only orders the contractions.
    {"einsum(equation, tensors, ~path=None)",
     [](Call& c) -> Argument { return compose::einsum(c.b, c.text("equation"), c.tensors("tensors")); }},
    {"tensordot(self, other, dims_self, dims_other)",
     [](Call& c) -> Argument {
       return contracted(c.b, c.self(), c.integers("dims_self"), c.tensor("other"), c.integers("dims_other"));
     }},
    };

}  // namespace

Family product_ops() { return {"Products", kOps}; }

}  // namespace transom::torch
