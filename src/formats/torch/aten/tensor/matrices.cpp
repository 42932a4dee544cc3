// Ops that build a matrix around its diagonal, or a table of combinations.

#include <algorithm>

#include "compose/einsum.h"
#include "compose/linalg.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"
#include "tensor/cast.h"

namespace transom::torch {
namespace {

/// The last axis of `x` becomes a diagonal of two new last axes.
Value on_diagonal(Builder& b, Value x, const Dim& offset) {
  check(x.rank() > 0, "needs a vector, got {}", x.type());
  const Value by_row = b.pad_axis(x, x.rank() - 1, max(-offset, 0), max(offset, 0));
  const Value positions = b.iota(by_row.dim(-1));
  return b.select(b.equal(b.add(b.unsqueeze(positions, 1), offset), positions), b.unsqueeze(by_row, x.rank()), 0);
}

Argument embed_diagonal(Call& c) {
  const Value matrices = on_diagonal(c.b, c.self(), c.size("offset"));
  const int rank = matrices.rank();
  const int64_t rows = c.axis("dim1", rank);
  const int64_t columns = c.axis("dim2", rank);
  check(rows != columns, "a diagonal needs two different axes");
  Ints perm;
  for (int64_t axis = 0, other = 0; axis < rank; ++axis)
    perm.push_back(axis == rows ? rank - 2 : axis == columns ? rank - 1 : other++);
  return c.b.transpose(matrices, perm);
}

Argument diag(Call& c) {
  const Value x = c.self();
  check(x.rank() == 1 || x.rank() == 2, "needs a vector or a matrix, got {}", x.type());
  return x.rank() == 1 ? on_diagonal(c.b, x, c.size("diagonal"))
                       : compose::diagonal(c.b, x, 0, 1, c.integer("diagonal"));
}

Argument trace(Call& c) {
  check(c.self().rank() == 2, "needs a matrix, got {}", c.self().type());
  const Value x = accumulated_self(c);
  return c.b.reshape(c.b.reduce(ReduceFn::sum, compose::diagonal(c.b, x, 0, 1, 0), {0}), {});
}

Argument fill_diagonal(Call& c) {
  Builder& b = c.b;
  const Value x = c.self();
  check(x.rank() >= 2, "needs a matrix, got {}", x.type());
  const auto coordinate = [&](int64_t axis) { return b.along_axis(b.iota(x.dim(axis)), axis, x.rank()); };
  // In a tall matrix, a wrapping diagonal starts again after one row without it.
  const Value row = c.flag("wrap") && x.rank() == 2 ? b.mod(coordinate(0), x.dim(1) + 1) : coordinate(0);
  Value chosen = b.equal(row, coordinate(1));
  for (int64_t axis = 2; axis < x.rank(); ++axis) chosen = b.logical_and(chosen, b.equal(row, coordinate(axis)));
  return b.select(chosen, c.operand("fill_value", x.dtype()), x);
}

template <bool kUpper>
Argument triangle(Call& c) {
  return compose::triangle(c.b, c.self(), kUpper, c.size("diagonal"));
}

/// The coordinates on a grid at which each one exceeds the one before it by an amount within `rise`, as [count, rank].
/// A fixed grid is listed here, so that the count is fixed too.
Value coordinates_rising_by(Builder& b, const Shape& grid, Range rise) {
  constexpr int64_t kMostListed = 1 << 22;
  const int rank = grid.rank();
  if (grid.is_constant() && grid.product().value() <= kMostListed) {
    Ints listed;
    Ints at(rank);
    for (int64_t cell = 0, cells = grid.product().value(); cell < cells; ++cell) {
      const auto breaks = [&](int64_t first, int64_t second) { return !rise.contains(second - first); };
      if (std::ranges::adjacent_find(at, breaks) == at.end()) listed.insert(listed.end(), at.begin(), at.end());
      for (int axis = rank - 1; axis >= 0 && ++at[axis] == grid[axis].value(); --axis) at[axis] = 0;
    }
    return b.constant(integer_tensor(DType::i64, {std::ssize(listed) / rank, rank}, listed));
  }
  const auto coordinate = [&](int axis) { return b.along_axis(b.iota(grid[axis]), axis, rank); };
  Value chosen = b.full(DType::boolean, grid, 1);
  for (int axis = 1; axis < rank; ++axis) {
    const Value step = b.sub(coordinate(axis), coordinate(axis - 1));
    if (rise.lowest != -Range::kUnbounded) chosen = b.logical_and(chosen, b.less_equal(rise.lowest, step));
    if (rise.highest != Range::kUnbounded) chosen = b.logical_and(chosen, b.less_equal(step, rise.highest));
  }
  return b.nonzero(chosen);
}

template <bool kUpper>
Argument triangle_indices(Call& c) {
  const Range rise = kUpper ? Range{.lowest = c.integer("offset")} : Range{.highest = c.integer("offset")};
  const Value places = coordinates_rising_by(c.b, {c.size("row"), c.size("col")}, rise);
  return c.b.cast(c.b.transpose(places, {1, 0}), c.dtype_or(DType::i64));
}

Argument block_diagonal(Call& c) {
  Values blocks = c.tensors("tensors");
  Dim width = 0;
  for (Value& block : blocks) {
    check(block.rank() <= 2, "needs matrices, got {}", block.type());
    block = c.b.reshape(block, block.shape().padded_to(2));
    width = width + block.dim(1);
  }
  Dim before = 0;
  for (Value& block : blocks) {
    const Dim own = block.dim(1);
    block = c.b.pad_axis(block, 1, before, width - before - own);
    before = before + own;
  }
  return c.b.concat(blocks, 0);
}

Argument cartesian_product(Call& c) {
  Values vectors = c.tensors("tensors");
  if (vectors.size() == 1) return c["tensors"].list()[0];
  Shape grid;
  for (const Value vector : vectors) grid.push_back(vector.shape().product());
  for (int axis = 0; axis < grid.rank(); ++axis)
    vectors[axis] = c.b.flatten(c.b.expand(c.b.along_axis(vectors[axis], axis, grid.rank()), grid));
  return c.b.stack(vectors, 1);
}

Argument combinations(Call& c) {
  Builder& b = c.b;
  const Value x = c.self();
  const int64_t count = c.integer("r");
  check(x.rank() == 1 && count >= 0 && count <= 16, "cannot choose {} elements of {}", count, x.type());
  const Range rise{.lowest = c.flag("with_replacement") ? 0 : 1};
  if (count == 0) return b.full(x.dtype(), {0}, 0);
  return b.gather(x, coordinates_rising_by(b, Shape::filled(count, x.dim(0)), rise), 0);
}

constexpr AtenOp kOps[] = {
    {"diag(self, diagonal=0)", diag},
    {"diagflat(self, offset=0)",
     [](Call& c) -> Argument { return on_diagonal(c.b, c.b.flatten(c.self()), c.size("offset")); }},
    {"diag_embed(self, offset=0, dim1=-2, dim2=-1)", embed_diagonal},
    {"fill_diagonal(self, fill_value, wrap=False)", fill_diagonal},
    {"trace(self)", trace},
    {"triu(self, diagonal=0)", triangle<true>},
    {"tril(self, diagonal=0)", triangle<false>},
    {"triu_indices(row, col, offset=0, dtype=None)", triangle_indices<true>},
    {"tril_indices(row, col, offset=0, dtype=None)", triangle_indices<false>},
    {"block_diag(tensors)", block_diagonal},
    {"cartesian_prod(tensors)", cartesian_product},
    {"combinations(self, r=2, with_replacement=False)", combinations},
};

}  // namespace

Family matrix_ops() { return {"Diagonals, triangles and combinations", kOps}; }

}  // namespace transom::torch
