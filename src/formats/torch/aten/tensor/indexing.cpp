#include <algorithm>

#include "formats/torch/aten/tensor/families.h"

namespace transom::torch {
namespace {

/// Writes `updates`, which broadcast to what `gather(x, indices, axis)` would give, at those places.
Value scatter_slices(Builder& b, Value x, Value indices, int64_t axis, Value updates, ScatterMode mode) {
  const Shape gathered = x.shape().spliced(axis, 1, indices.shape());
  const Shape lined_up = x.shape().with(axis, indices.shape().product());
  const Value fitted = b.reshape(updates, updates.shape().from(std::max(updates.rank() - gathered.rank(), 0)));
  const Value places = b.expand(b.along_axis(indices, axis, x.rank()), lined_up);
  return b.build(ScatterAlong{axis, mode}, {x, places, b.reshape(b.expand(fitted, gathered), lined_up)});
}

/// NumPy's advanced indexing, reduced to one index tensor into one axis.
class AdvancedIndex {
 public:
  AdvancedIndex(Builder& b, Value x, const Argument::List& indices) : b_(b) {
    int64_t axis = 0;
    for (const Argument& index : indices) axis += index.is_none() ? 1 : add(x, axis, index.tensor().read(b));
    check(!axes_.empty(), "there is no index");

    // Indexed axes that are not neighbours go to the front.
    order_ = axis_range(0, x.rank());
    if (axes_.back() - axes_.front() + 1 != std::ssize(axes_)) {
      std::ranges::stable_partition(order_, [&](int64_t i) { return std::ranges::count(axes_, i) > 0; });
    } else {
      axis_ = axes_.front();
    }
    const Value arranged = b.transpose(x, order_);
    arranged_shape_ = arranged.shape();
    const auto count = std::ssize(axes_);
    merged_ = b.reshape(
        arranged, arranged_shape_.spliced(axis_, count, {arranged_shape_.between(axis_, axis_ + count).product()}));
  }

  Value get() const { return b_.gather(merged_, places_, axis_); }

  Value put(Value updates, ScatterMode mode) const {
    Ints back(order_.size());
    for (int64_t i = 0; i < std::ssize(order_); ++i) back[order_[i]] = i;
    return b_.transpose(b_.reshape(scatter_slices(b_, merged_, places_, axis_, updates, mode), arranged_shape_), back);
  }

 private:
  /// Returns the number of axes that the index covers.
  int64_t add(Value x, int64_t axis, Value index) {
    const bool is_mask = index.dtype() == DType::boolean || index.dtype() == DType::u8;
    const int64_t count = is_mask ? index.rank() : 1;
    check(count > 0 && axis + count <= x.rank(), "the indices do not fit {}", x.type());
    const Dim span = x.shape().between(axis, axis + count).product();
    for (int64_t i = 0; i < count; ++i) {
      axes_.push_back(axis + i);
      if (is_mask) b_.unify(index.dim(i), x.dim(axis + i));
    }
    const Value places =
        is_mask ? b_.flatten(b_.nonzero(b_.flatten(b_.cast(index, DType::boolean)))) : b_.wrap_indices(index, span);
    places_ = places_ ? b_.add(b_.mul(places_, span), places) : places;
    return count;
  }

  Builder& b_;
  Ints axes_;
  Ints order_;
  int64_t axis_ = 0;
  Shape arranged_shape_;
  Value merged_;
  Value places_;
};

/// `x[mask] = value`, where every chosen place gets the same value, needs no data-dependent size.
Value put_under_mask(Builder& b, Value x, const Argument::List& indices, Value values, bool accumulate) {
  const auto given = std::ranges::find_if_not(indices, &Argument::is_none);
  if (std::ranges::count_if(indices, &Argument::is_tensor) != 1 || given->dtype() != DType::boolean) return {};
  const Value mask = given->tensor().read(b);
  const int64_t trailing = x.rank() - (given - indices.begin()) - mask.rank();
  const int64_t leading = std::max<int64_t>(values.rank() - trailing, 0);
  if (trailing < 0 || values.shape().first(leading).product() != 1) return {};
  const Value value = b.reshape(values, values.shape().from(leading));
  return b.select(b.reshape(mask, mask.shape().followed_by(Shape::filled(trailing, 1))),
                  accumulate ? b.add(x, value) : value, x);
}

Argument index_put(Call& c) {
  const Value values = c.operand("values", c.self().dtype());
  const Argument::List& indices = c["indices"].list();
  if (const Value result = put_under_mask(c.b, c.self(), indices, values, c.flag("accumulate"))) return result;
  return AdvancedIndex(c.b, c.self(), indices)
      .put(values, c.flag("accumulate") ? ScatterMode::add : ScatterMode::update);
}

/// The tensor and the index of an op that works along `dim`, with scalars as vectors.
struct Along {
  explicit Along(Call& c)
      : x(c.b.reshape(c.self(), c.self().shape().padded_to(1))),
        axis(c.axis("dim", x.rank())),
        index(c.b.reshape(c.operand("index", DType::i64), c.tensor("index").shape().padded_to(1))) {}

  Value x;
  int64_t axis;
  Value index;
};

/// The leading corner of `x` that has the sizes of `shape`.
Value corner(Builder& b, Value x, const Shape& shape) {
  return b.build(Slice{Shape::filled(x.rank(), 0), shape, Ints(x.rank(), 1)}, {x});
}

Argument gather(Call& c) {
  const auto [x, axis, index] = Along(c);
  check(index.rank() == x.rank(), "the index {} does not fit {}", index.type(), x.type());
  const Value picked = c.b.build(GatherAlong{axis}, {corner(c.b, x, index.shape().with(axis, x.dim(axis))), index});
  return c.b.reshape(picked, c.tensor("index").shape());
}

/// The index may be smaller than `x` on the other axes. Then only that corner changes.
Value scatter_in_corner(Builder& b, Value x, int64_t axis, Value index, Value updates, ScatterMode mode) {
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other == axis || x.dim(other) == index.dim(other)) continue;
    const Value part = scatter_in_corner(b, b.slice(x, other, 0, index.dim(other)), axis, index, updates, mode);
    return b.build(SliceUpdate{other, 0}, {x, part});
  }
  return b.build(ScatterAlong{axis, mode}, {x, index, updates});
}

template <ScatterMode kMode>
Argument scatter(Call& c) {
  const auto [x, axis, index] = Along(c);
  check(index.rank() == x.rank(), "the index {} does not fit {}", index.type(), x.type());
  const ScatterMode mode = !c.has("reduce") ? kMode : c.text("reduce") == "add" ? ScatterMode::add : ScatterMode::mul;
  const Value source = c.at(3).to_value(c.b, x.dtype());
  const Value updates = source.rank() == 0 ? c.b.expand(source, index.shape()) : corner(c.b, source, index.shape());
  return c.b.reshape(scatter_in_corner(c.b, x, axis, index, updates, mode), c.self().shape());
}

Argument index_select(Call& c) {
  const auto [x, axis, index] = Along(c);
  const Value picked = c.b.gather(x, index, axis);
  return c.self().rank() == 0 ? c.b.reshape(picked, {}) : picked;
}

template <ScatterMode kMode>
Argument index_update(Call& c) {
  const auto [x, axis, index] = Along(c);
  Value updates = c.at(3).to_value(c.b, x.dtype());
  if (c.has("alpha")) updates = c.b.mul(updates, c.operand("alpha", x.dtype()));
  return c.b.reshape(scatter_slices(c.b, x, c.b.wrap_indices(index, x.dim(axis)), axis, updates, kMode),
                     c.self().shape());
}

Argument masked_select(Call& c) {
  const Shape shape = c.b.broadcast(c.self().shape(), c.tensor("mask").shape());
  const Value places = c.b.nonzero(c.b.flatten(c.b.expand(c.tensor("mask"), shape)));
  return c.b.gather(c.b.flatten(c.b.expand(c.self(), shape)), c.b.flatten(places), 0);
}

Argument one_hot(Call& c) {
  const Dim classes = c.size("num_classes");
  check(classes != -1, "needs num_classes");
  return c.b.cast(c.b.equal(c.b.unsqueeze(c.self(), c.self().rank()), c.b.iota(classes)), DType::i64);
}

constexpr AtenOp kOps[] = {
    {"index|_unsafe_index(self, indices)",
     [](Call& c) -> Argument { return AdvancedIndex(c.b, c.self(), c["indices"].list()).get(); }},
    {"index_put|_unsafe_index_put(self, indices, values, accumulate=False)", index_put},
    {"index_select(self, dim, index)", index_select},
    {"index_add(self, dim, index, source, alpha=1)", index_update<ScatterMode::add>},
    {"index_copy(self, dim, index, source)", index_update<ScatterMode::update>},
    {"index_fill(self, dim, index, value)", index_update<ScatterMode::update>},
    {"embedding(weight, indices, ~padding_idx=-1, ~scale_grad_by_freq=False, ~sparse=False)",
     [](Call& c) -> Argument { return c.b.gather(c.self(), c.operand("indices", DType::i64), 0); }},
    {"gather(self, dim, index, ~sparse_grad=False)", gather},
    {"scatter(self, dim, index, src, reduce=None)", scatter<ScatterMode::update>},
    {"scatter(self, dim, index, value, reduce=None)", scatter<ScatterMode::update>},
    {"scatter_add(self, dim, index, src)", scatter<ScatterMode::add>},
    {"nonzero|argwhere(self)", [](Call& c) -> Argument { return c.b.nonzero(c.operand("self", DType::boolean)); }},
    {"masked_select(self, mask)", masked_select},
    {"one_hot(self, num_classes=-1)", one_hot},
};

}  // namespace

Family indexing_ops() { return {"Indexing and scattering", kOps}; }

}  // namespace transom::torch
