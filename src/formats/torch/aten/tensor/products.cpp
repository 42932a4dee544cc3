#include <algorithm>

#include "compose/einsum.h"
#include "compose/search.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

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
  const Value scaled = arithmetic(c.b, BinaryFn::mul, product, c.operand("alpha", product.dtype()));
  const Value beta = c.operand("beta", product.dtype());
  const Value self = c.operand("self", product.dtype());
  return scalar_of(beta) == 0 ? scaled
                              : arithmetic(c.b, BinaryFn::add, scaled, arithmetic(c.b, BinaryFn::mul, self, beta));
}

Argument addmm(Call& c) {
  // Core ATen spells a linear layer this way, and transposing the weight back costs nothing.
  const Value left = operand_at(c, 1);
  const Value right = operand_at(c, 2);
  const bool is_layer = left.rank() == 2 && right.rank() == 2 && right.produced_by<Transpose>() != nullptr;
  return added_to_self(c,
                       is_layer ? c.b.build(Linear{}, {left, c.b.transpose(right, {1, 0})}) : c.b.matmul(left, right));
}

Value outer(Builder& b, Value x, Value y) { return arithmetic(b, BinaryFn::mul, b.unsqueeze(x, 1), y); }

Argument add_outer(Call& c) {
  const DType dtype = result_type({c["self"], c["vec1"], c["vec2"]});
  return added_to_self(c, outer(c.b, c.operand("vec1", dtype), c.operand("vec2", dtype)));
}

Argument chain(Call& c) {
  const Argument::List& factors = c.at(0).list();
  check(!factors.empty(), "the list is empty");
  Value product = factors[0].tensor().read(c.b);
  for (size_t i = 1; i < factors.size(); ++i) product = c.b.matmul(product, factors[i].tensor().read(c.b));
  return product;
}

/// Each run of rows has a matrix of its own, as in a mixture of experts. All products are computed, and one is kept.
Argument grouped_product(Call& c) {
  Builder& b = c.b;
  const Value x = c.self();
  const Value matrices = c.tensor("mat2");
  check(x.rank() == 2 && matrices.rank() == 3, "only the rows of {} can be grouped, with one matrix for each group",
        x.type());
  const Value groups = compose::search_sorted(b, c.operand("offs", DType::i64), b.iota(x.dim(0)), true);
  const Value places = b.add(b.mul(b.min(groups, matrices.dim(0) - 1), x.dim(0)), b.iota(x.dim(0)));
  const Value all = b.reshape(b.matmul(x, matrices), {matrices.dim(0) * x.dim(0), matrices.dim(2)});
  return b.cast(b.gather(all, places, 0), c.has("out_dtype") ? c["out_dtype"].named_dtype() : x.dtype());
}

Argument kronecker(Call& c) {
  const auto [x, y] = promoted(c);
  const Shape coarse = x.shape().padded_to(y.rank());
  const Shape fine = y.shape().padded_to(x.rank());
  Shape left;
  Shape right;
  Shape merged;
  for (int axis = 0; axis < coarse.rank(); ++axis) {
    left = left.followed_by({coarse[axis], 1});
    right = right.followed_by({1, fine[axis]});
    merged.push_back(coarse[axis] * fine[axis]);
  }
  return c.b.reshape(arithmetic(c.b, BinaryFn::mul, c.b.reshape(x, left), c.b.reshape(y, right)), merged);
}

Argument cross(Call& c) {
  Builder& b = c.b;
  const auto [x, y] = promoted(c);
  const int64_t axis =
      wrap_axis(c.has("dim") ? c.integer("dim") : std::ranges::find(x.shape(), Dim(3)) - x.shape().begin(), x.rank());
  check(y.rank() == x.rank(), "{} and {} differ in rank", x.type(), y.type());
  b.unify(b.unify(x.dim(axis), y.dim(axis)), 3);
  for (int64_t earlier = 0; !c.has("dim") && earlier < axis; ++earlier)
    b.require(not_equal(x.dim(earlier), 3), "the first axis of size 3 stays the same");
  const auto term = [&](int first, int second) { return b.mul(b.rotate(x, axis, first), b.rotate(y, axis, second)); };
  return b.sub(term(2, 1), term(1, 2));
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

/// In floats, where a weight stays compressed. The depth is cut into runs whose sums are exact in float32.
Argument product_of_bytes(Call& c) {
  constexpr int64_t kRun = (1 << 24) / (255 * 128);
  Builder& b = c.b;
  const Value x = c.self();
  const Value y = c.tensor("mat2");
  if (x.rank() != 2 || y.rank() != 2 || !x.dim(1).is_constant() || x.dim(1) == 0 || byte_width(x.dtype()) != 1 ||
      y.dtype() != DType::i8)
    return b.matmul(b.cast(x, DType::i32), b.cast(y, DType::i32));
  const int64_t depth = b.unify(x.dim(1), y.dim(0)).value();
  Value sums;
  for (int64_t first = 0; first < depth; first += kRun) {
    const auto run = [&](Value matrix, int64_t axis) {
      return b.cast(b.slice(matrix, axis, first, std::min(kRun, depth - first)), DType::f32);
    };
    const Value part = b.cast(b.matmul(run(x, 1), run(y, 0)), DType::i32);
    sums = sums ? b.add(sums, part) : part;
  }
  return sums;
}

constexpr AtenOp kOps[] = {
    {"matmul|linalg_matmul(self, other)", matmul},
    {"mm|bmm(self, mat2)", matmul},
    {"mv(self, vec)", matmul},
    {"dot(self, tensor)", matmul},
    {"vdot(self, other)", [](Call& c) -> Argument { return c.b.matmul(c.b.conj(c.self()), c.tensor("other")); }},
    {"linalg_vecdot(x, y, dim=-1)", vecdot},
    {"inner(self, other)", inner},
    {"outer|ger(self, vec2)", [](Call& c) -> Argument { return outer(c.b, promoted(c).first, promoted(c).second); }},
    {"kron(self, other)", kronecker},
    {"cross(self, other, dim=None)", cross},
    {"linalg_cross(self, other, dim=-1)", cross},
    {"linalg_multi_dot(tensors)", chain},
    {"chain_matmul(matrices)", chain},
    {"_grouped_mm(self, mat2, offs=None, bias=None, out_dtype=None)", grouped_product},
    {"_int_mm(self, mat2)", product_of_bytes},
    {"linear(input, weight, bias=None)", linear},
    {"addmm(self, mat1, mat2, beta=1, alpha=1)", addmm},
    {"addmv(self, mat, vec, beta=1, alpha=1)", addmm},
    {"baddbmm(self, batch1, batch2, beta=1, alpha=1)", addmm},
    {"addbmm(self, batch1, batch2, beta=1, alpha=1)",
     [](Call& c) -> Argument {
       return added_to_self(c, contracted(c.b, c.tensor("batch1"), {0, 2}, c.tensor("batch2"), {0, 1}));
     }},
    {"addr(self, vec1, vec2, beta=1, alpha=1)", add_outer},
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
