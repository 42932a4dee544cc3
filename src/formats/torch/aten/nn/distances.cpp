// Layers that relate vectors to each other: distances, bilinear forms and bags of embeddings.

#include <algorithm>
#include <limits>

#include "compose/indexing.h"
#include "compose/search.h"
#include "compose/training.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

/// With more rows than this, PyTorch finds Euclidean distances by a matrix product.
constexpr int64_t kMostRowsByDifference = 25;

Values promoted_pair(Call& c) {
  const DType dtype = inexact(result_type({c.at(0), c.at(1)}));
  return {c.at(0).to_value(c.b, dtype), c.at(1).to_value(c.b, dtype)};
}

Argument cosine_similarity(Call& c) {
  Builder& b = c.b;
  Values units = promoted_pair(c);
  const Shape shape = b.broadcast(units[0].shape(), units[1].shape()).padded_to(1);
  const int64_t axis = c.axis("dim", shape.rank());
  for (Value& x : units) {
    x = b.expand(x, x.shape().padded_to(shape.rank()).with(axis, shape[axis]));
    x = b.div(x, b.max(p_norm(b, x, 2, {axis}), c.number("eps")));
  }
  return b.squeeze(b.reduce(ReduceFn::sum, b.mul(units[0], units[1]), {axis}), {axis});
}

Argument distance_by_row(Call& c) {
  const Values pair = promoted_pair(c);
  const Value distances = pairwise_distance(c.b, pair[0], pair[1], c.number("p"), c.number("eps"));
  const bool has_axis = pair[0].rank() + pair[1].rank() > 0;
  return c.flag("keepdim") && has_axis ? c.b.unsqueeze(distances, distances.rank()) : distances;
}

void expect_matrices(Value x, Value y) {
  check(x.rank() >= 2 && y.rank() >= 2, "needs matrices, got {} and {}", x.type(), y.type());
}

Value distances_by_difference(Builder& b, Value x, Value y, double p) {
  expect_matrices(x, y);
  return pairwise_distance(b, b.unsqueeze(x, x.rank() - 1), b.unsqueeze(y, y.rank() - 2), p, 0);
}

Value distances_by_product(Builder& b, Value x, Value y) {
  expect_matrices(x, y);
  const auto squares = [&](Value rows) { return b.reduce(ReduceFn::sum, b.mul(rows, rows), {rows.rank() - 1}); };
  const Value products = b.build(MatMul{.transpose_b = true}, {x, y});
  return b.sqrt(b.relu(b.sub(b.add(squares(x), b.swap_axes(squares(y), -2, -1)), b.mul(products, 2))));
}

Argument all_distances(Call& c) {
  enum class Products : uint8_t { if_large, always, never };
  const Value x = c.self();
  const Value y = c.tensor("x2");
  expect_matrices(x, y);
  const Products mode = c.has("compute_mode") ? numbered(c, "compute_mode", Products::never) : Products::if_large;
  const bool small = c.b.proves(less_equal(max(x.dim(-2), y.dim(-2)), kMostRowsByDifference));
  const bool multiplies = c.number("p") == 2 && (mode == Products::always || (mode == Products::if_large && !small));
  return multiplies ? distances_by_product(c.b, x, y) : distances_by_difference(c.b, x, y, c.number("p"));
}

/// Between the rows i < j, in row-major order of the pairs.
Argument distances_within(Call& c) {
  Builder& b = c.b;
  const Value x = c.self();
  check(x.rank() == 2, "needs a matrix, got {}", x.type());
  const Dim n = x.dim(0);
  const Dim pairs = floor_div(n * (n - 1), 2);
  const Value partners = b.sub(n - 1, b.iota(n));
  const Value first = compose::repeated_positions(b, partners, pairs);
  const Value second = b.add(b.sub(b.iota(pairs), b.gather(b.build(CumSum{0}, {partners}), first, 0)), n);
  return pairwise_distance(b, b.gather(x, first, 0), b.gather(x, second, 0), c.number("p"), 0);
}

Argument bilinear(Call& c) {
  Builder& b = c.b;
  const Value x = c.self();
  const Value weight = c.tensor("weight");
  check(x.rank() > 0 && weight.rank() == 3, "cannot apply a weight of {} to {}", weight.type(), x.type());
  const Shape leading = x.shape().first(x.rank() - 1);
  const Dim rows = leading.product();
  const Value right = b.reshape(c.tensor("input2"), {rows, weight.dim(2)});
  const Value forms = b.build(Linear{}, {right, b.reshape(weight, {weight.dim(0) * weight.dim(1), weight.dim(2)})});
  const Value products =
      b.matmul(b.reshape(forms, {rows, weight.dim(0), weight.dim(1)}), b.reshape(x, {rows, weight.dim(1), 1}));
  const Value result = b.reshape(products, leading.followed_by({weight.dim(0)}));
  return c.has("bias") ? b.add(result, c.tensor("bias")) : result;
}

/// What `bilinear` is in core ATen.
Argument trilinear(Call& c) {
  const auto expanded = [&](std::string_view name, std::string_view axes) {
    return c.b.insert_axes(c.tensor(name), c.integers(axes));
  };
  const Value product =
      c.b.mul(c.b.mul(expanded("i1", "expand1"), expanded("i2", "expand2")), expanded("i3", "expand3"));
  const Ints axes = wrap_axes(c.integers("sumdim"), product.rank());
  return c.b.squeeze(c.b.reduce(ReduceFn::sum, product, axes), axes);
}

/// A negative `padding_idx` counts from the end in the public op, and means none in the internal ones.
template <bool kInternal>
Argument embedding_bag(Call& c) {
  enum class Mode : uint8_t { sum, mean, max };
  Builder& b = c.b;
  const Value table = c.self();
  const Value indices = b.flatten(c.operand("indices", DType::i64));
  const Value offsets = c.operand("offsets", DType::i64);
  check(table.rank() == 2 && offsets.rank() == 1, "needs a matrix of embeddings and a vector of offsets");
  const Mode mode = numbered(c, "mode", Mode::max);
  check(!compose::is_training(b) || !c.flag("scale_grad_by_freq"), "scale_grad_by_freq is not supported in training");
  const Dim bags = offsets.dim(0) - (c.flag("include_last_offset") ? 1 : 0);

  // Entries that belong to no bag are collected in one more, which is then dropped.
  const Value starting = compose::sum_into_bins(b, offsets, b.scalar(DType::i64, 1), indices.dim(0) + 1);
  Value bag = b.sub(b.slice(b.build(CumSum{0}, {starting}), 0, 0, indices.dim(0)), 1);
  if (c.has("padding_idx") && (!kInternal || c.integer("padding_idx") >= 0)) {
    const Dim padding = floor_mod(c.size("padding_idx"), table.dim(0));
    bag = b.select(b.equal(indices, padding), bags, bag);
  }
  Value rows = b.gather(table, indices, 0);
  if (c.has("per_sample_weights"))
    rows = b.mul(rows, b.along_axis(c.operand("per_sample_weights", table.dtype()), 0, 2));
  const bool takes_max = mode == Mode::max;
  const Value empty =
      b.full(table.dtype(), {bags + 1, table.dim(1)}, takes_max ? -std::numeric_limits<double>::infinity() : 0.0);
  Value result = compose::scatter_slices(b, empty, bag, 0, rows, takes_max ? ScatterMode::max : ScatterMode::add);
  const Value counts = b.unsqueeze(compose::sum_into_bins(b, bag, b.scalar(DType::i64, 1), bags + 1), 1);
  if (mode == Mode::mean) result = b.div(result, b.cast(b.max(counts, 1), table.dtype()));
  if (takes_max) result = b.select(b.less(0, counts), result, 0);
  const Value unused = saved_for_backward(b, DType::i64);
  return Values{b.slice(result, 0, 0, bags), unused, unused, unused};
}

/// Shrinks the rows that are looked up, where their norm is too large.
Argument limit_embeddings(Call& c) {
  constexpr double kEpsilon = 1e-7;
  Builder& b = c.b;
  const Value table = c.self();
  check(table.rank() == 2, "needs a matrix of embeddings, got {}", table.type());
  const Value indices = b.wrap_indices(b.flatten(c.tensor("indices")), table.dim(0));
  const Value uses = b.unsqueeze(compose::sum_into_bins(b, indices, b.scalar(DType::i64, 1), table.dim(0)), 1);
  const Value norms = p_norm(b, table, c.number("norm_type"), {1});
  const double most = c.number("max_norm");
  const Value shrinks = b.logical_and(b.less(0, uses), b.greater(norms, most));
  return b.mul(table, b.select(shrinks, b.div(most, b.add(norms, kEpsilon)), 1));
}

#define BAG_PARAMETERS                                                                                     \
  "(weight, indices, offsets, ~scale_grad_by_freq=False, mode=0, ~sparse=False, per_sample_weights=None, " \
  "include_last_offset=False, padding_idx=None)"

constexpr AtenOp kOps[] = {
    {"cosine_similarity(x1, x2, dim=1, eps=1e-8)", cosine_similarity},
    {"pairwise_distance(x1, x2, p=2, eps=1e-6, keepdim=False)", distance_by_row},
    {"cdist|_cdist_forward(x1, x2, p=2, compute_mode=None)", all_distances},
    {"_euclidean_dist(x1, x2)",
     [](Call& c) -> Argument { return distances_by_product(c.b, c.self(), c.tensor("x2")); }},
    {"pdist|_pdist_forward(self, p=2)", distances_within},
    {"bilinear(input1, input2, weight, bias=None)", bilinear},
    {"_trilinear(i1, i2, i3, expand1, expand2, expand3, sumdim, ~unroll_dim=1)", trilinear},
    {"embedding_bag" BAG_PARAMETERS, embedding_bag<false>},
    {"_embedding_bag|_embedding_bag_forward_only" BAG_PARAMETERS, embedding_bag<true>},
    {"embedding_renorm(self, indices, max_norm, norm_type)", limit_embeddings},
};

}  // namespace

Family distance_ops() { return {"Distances and embeddings", kOps}; }

}  // namespace transom::torch
