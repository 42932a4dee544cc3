// Norms of vectors and matrices.

#include <cmath>

#include "compose/linalg.h"
#include "compose/orthogonal.h"
#include "compose/training.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

/// Keeps the axes.
Value norm_along(Builder& b, Value x, double order, const Ints& axes) {
  const auto sum = [&](Value terms) { return b.reduce(ReduceFn::sum, terms, axes); };
  // A root is infinitely steep at zero, where PyTorch gives a norm the gradient 0.
  const auto flat_at_zero = [&](Value norm) {
    return compose::is_training(b) ? b.select(b.equal(norm, 0), 0, norm) : norm;
  };
  if (order == 2) return flat_at_zero(b.sqrt(sum(squared_magnitude(b, x))));
  const Value size = b.abs(x);
  if (std::isinf(order)) return b.reduce(order > 0 ? ReduceFn::max : ReduceFn::min, size, axes);
  if (order == 0) return sum(b.cast(b.not_equal(size, 0), size.dtype()));
  return flat_at_zero(b.pow(sum(b.pow(size, order)), 1 / order));
}

Value self_in_dtype(Call& c) { return c.operand("self", c.dtype_or(c.self().dtype())); }

Argument norm_of_order(Call& c, double order) {
  const Reduction reduction(c);
  return reduction.finish(norm_along(c.b, self_in_dtype(c), order, reduction.axes()));
}

Argument vector_norm(Call& c) { return norm_of_order(c, c.at(1).is_none() ? 2 : c.at(1).number()); }

/// The rows' axis and the columns'.
Ints matrix_axes(Call& c) {
  Ints axes = c.has("dim") ? c.integers("dim") : Ints{0, 1};
  check(axes.size() == 2 && (c.has("dim") || c.self().rank() == 2), "a matrix norm takes two axes");
  for (int64_t& axis : axes) axis = wrap_axis(axis, c.self().rank());
  return axes;
}

Argument of_singular_values(Call& c, ReduceFn fn) {
  const Reduction reduction(c);
  const Ints axes = wrap_axes(matrix_axes(c), c.self().rank());
  const Value matrices = c.b.move_axis(c.b.move_axis(self_in_dtype(c), axes[1], -1), axes[0], -2);
  return reduction.finish(c.b.reduce(fn, compose::singular_values(c.b, matrices), {matrices.rank() - 2}));
}

Argument matrix_norm(Call& c) {
  Ints axes = matrix_axes(c);
  if (const auto* name = c["ord"].as<std::string>()) {
    check(*name == "fro" || *name == "nuc", "there is no norm \"{}\"", *name);
    return *name == "fro" ? norm_of_order(c, 2) : of_singular_values(c, ReduceFn::sum);
  }
  const double order = std::abs(c.number("ord"));
  const ReduceFn extreme = c.number("ord") > 0 ? ReduceFn::max : ReduceFn::min;
  if (order == 2) return of_singular_values(c, extreme);
  check(order == 1 || std::isinf(order), "there is no matrix norm of order {}", c.number("ord"));
  if (order != 1) std::swap(axes[0], axes[1]);
  return Reduction(c).finish(c.b.reduce(extreme, norm_along(c.b, self_in_dtype(c), 1, {axes[0]}), {axes[1]}));
}

Argument any_norm(Call& c) {
  const int64_t axes = c.has("dim") ? c.sizes("dim").rank() : c.self().rank();
  return c.has("ord") && axes == 2 ? matrix_norm(c) : vector_norm(c);
}

Argument distance(Call& c) {
  const auto [x, y] = promoted(c);
  return c.b.reshape(norm_along(c.b, c.b.flatten(c.b.sub(x, y)), c.number("p"), {0}), {});
}

Argument renorm(Call& c) {
  Builder& b = c.b;
  const Value x = c.self();
  Ints others = axis_range(0, x.rank());
  std::erase(others, wrap_axis(c.integer("dim"), x.rank()));
  const Value norm = norm_along(b, x, c.number("p"), others);
  const Value most = c.operand("maxnorm", norm.dtype());
  return b.mul(x, b.cast(b.select(b.greater(norm, most), b.div(most, b.add(norm, 1e-7)), 1), x.dtype()));
}

constexpr AtenOp kOps[] = {
    {"linalg_vector_norm(self, ord=2, dim=None, keepdim=False, dtype=None)", vector_norm},
    {"norm(self, p=2, dim=None, keepdim=False, dtype=None)", vector_norm},
    {"linalg_matrix_norm(self, ord='fro', dim=[-2, -1], keepdim=False, dtype=None)", matrix_norm},
    {"linalg_norm(self, ord=None, dim=None, keepdim=False, dtype=None)", any_norm},
    {"frobenius_norm(self, dim=None, keepdim=False)", [](Call& c) { return norm_of_order(c, 2); }},
    {"nuclear_norm(self, keepdim:bool=False)", [](Call& c) { return of_singular_values(c, ReduceFn::sum); }},
    {"nuclear_norm(self, dim, keepdim=False)", [](Call& c) { return of_singular_values(c, ReduceFn::sum); }},
    {"renorm(self, p, dim, maxnorm)", renorm},
    {"dist(self, other, p=2)", distance},
};

}  // namespace

Family metric_ops() { return {"Vector and matrix norms", kOps}; }

}  // namespace transom::torch
