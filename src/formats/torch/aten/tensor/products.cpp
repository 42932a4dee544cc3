#include <algorithm>
#include <limits>

#include "compose/einsum.h"
#include "formats/torch/aten/tensor/families.h"

namespace transom::torch {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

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

Value with_heads_of(Builder& b, Value x, Value query) {
  const int64_t axis = wrap_axis(-3, x.rank());
  const Shape grouped = x.shape().spliced(axis + 1, 0, {floor_div(query.dim(-3), x.dim(axis))});
  return b.reshape(b.expand(b.unsqueeze(x, axis + 1), grouped), x.shape().with(axis, query.dim(-3)));
}

Argument attention(Call& c) {
  Builder& b = c.b;
  check(c.number("dropout_p") == 0, "dropout is random; call model.eval() before exporting");
  const Value query = c.tensor("query");
  const bool grouped = c.flag("enable_gqa");
  const Value key = grouped ? with_heads_of(b, c.tensor("key"), query) : c.tensor("key");
  const Value value = grouped ? with_heads_of(b, c.tensor("value"), query) : c.tensor("value");
  const DType dtype = query.dtype();
  const Value scale =
      c.has("scale") ? c.operand("scale", dtype) : b.cast(b.div(1, b.sqrt(b.scalar(DType::f64, query.dim(-1)))), dtype);
  Value scores = b.matmul(b.mul(query, scale), b.swap_axes(key, -2, -1));
  if (c.flag("is_causal")) {
    scores = b.select(b.less_equal(b.iota(key.dim(-2)), b.unsqueeze(b.iota(query.dim(-2)), 1)), scores, -kInfinity);
  }
  const Softmax over_keys{scores.rank() - 1};
  if (!c.has("attn_mask")) return b.matmul(b.build(over_keys, {scores}), value);

  // A query that may see no key gets zeros, where a plain softmax would give NaN.
  Value mask = c.tensor("attn_mask");
  mask = mask.dtype() == DType::boolean ? b.select(mask, b.scalar(dtype, 0), -kInfinity) : b.cast(mask, dtype);
  mask = b.reshape(mask, mask.shape().padded_to(1));
  const Value blind = b.equal(b.reduce(ReduceFn::max, mask, {mask.rank() - 1}), -kInfinity);
  return b.select(blind, 0, b.matmul(b.build(over_keys, {b.add(scores, b.select(blind, 0, mask))}), value));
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
    {"scaled_dot_product_attention(query, key, value, attn_mask=None, dropout_p=0, is_causal=False, scale=None, "
     "enable_gqa=False)",
     attention},
};

}  // namespace

Family product_ops() { return {"Products", kOps}; }

}  // namespace transom::torch
