#include "compose/indexing.h"

#include <algorithm>

#include "compose/search.h"
#include "compose/training.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"
#include "formats/torch/aten/view_kinds.h"

namespace transom::torch {
namespace {

using compose::scatter_slices;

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
    Value places =
        is_mask ? b_.flatten(b_.nonzero(b_.flatten(b_.cast(index, DType::boolean)))) : b_.wrap_indices(index, span);
    // A mask that chooses one place broadcasts with another.
    if (is_mask && std::exchange(has_mask_, true) && places_.rank() == 1 && places_.dim(0) != places.dim(0)) {
      const Dim length = places_.dim(0) + indicator(equal(places_.dim(0), 1)) * (places.dim(0) - 1);
      places_ = expanded_if_single(b_, places_, 0, length);
      places = expanded_if_single(b_, places, 0, length);
    }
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
  bool has_mask_ = false;
};

/// Turns what was computed for the places that a mask chooses into the same for all places.
struct Unmasking {
  /// The value with the mask's axes in place of the axis that counts the chosen places. It is absent unless the value
  /// is the same for each, or follows elementwise from tensors that were indexed by this mask.
  Value operator()(Value chosen, int depth = 4) const {
    const int64_t axis = chosen.rank() - 1 - trailing;
    if (axis < 0) return chosen;
    if (chosen.dim(axis) == 1) return b.reshape(chosen, chosen.shape().spliced(axis, 1, Shape::filled(mask.rank(), 1)));
    const Node& node = chosen.node();
    if (node.op == Gather{axis} && lists_mask(node.inputs[1]))
      return b.reshape(node.inputs[0], chosen.shape().spliced(axis, 1, mask.shape()));
    if (depth == 0 || !is_elementwise(node.op) || may_divide_by_zero(node)) return {};
    Values inputs = node.inputs;
    for (Value& input : inputs) input = (*this)(input, depth - 1);
    return std::ranges::count(inputs, Value()) == 0 ? b.build(node.op, inputs) : Value();
  }

  bool lists_mask(Value places) const {
    if (places.rank() != 1 || places.produced_by<Reshape>() == nullptr) return false;
    const Node& source = places.node().inputs[0].node();
    return source.op.as<NonZero>() != nullptr && source.inputs[0] == b.flatten(mask);
  }

  static bool may_divide_by_zero(const Node& node) {
    const auto* op = node.op.as<Binary>();
    return op != nullptr && is_integer(node.types[0].dtype) &&
           (op->fn == BinaryFn::floor_div || op->fn == BinaryFn::mod || op->fn == BinaryFn::fmod ||
            op->fn == BinaryFn::pow);
  }

  Builder& b;
  Value mask;
  int64_t trailing;  ///< the number of axes after those that the mask covers
};

/// `x[mask] = 0` and `x[mask] += y` as a `select`. That spares a size which depends on data and may be zero.
Value put_under_mask(Builder& b, Value x, const Argument::List& indices, Value values, bool accumulate) {
  const auto given = std::ranges::find_if_not(indices, &Argument::is_none);
  if (std::ranges::count_if(indices, &Argument::is_tensor) != 1 || given->dtype() != DType::boolean) return {};
  const Value mask = given->tensor().read(b);
  const int64_t trailing = x.rank() - (given - indices.begin()) - mask.rank();
  const Value everywhere = trailing < 0 ? Value() : Unmasking{b, mask, trailing}(values);
  if (!everywhere) return {};
  const Value chosen = b.reshape(mask, mask.shape().followed_by(Shape::filled(trailing, 1)));
  return b.reshape(b.select(chosen, accumulate ? arithmetic(b, BinaryFn::add, x, everywhere) : everywhere, x),
                   x.shape());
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

Argument gather(Call& c) {
  const auto [x, axis, index] = Along(c);
  return c.b.reshape(compose::gather_elements(c.b, x, index, axis), c.tensor("index").shape());
}

using Scatter = FunctionRef<Value(Value x, Value updates, ScatterMode)>;

/// The reductions of `scatter_reduce` and `index_reduce`.
Value reduce_into(Call& c, Value x, Value updates, Scatter scatter) {
  Builder& b = c.b;
  constexpr std::pair<std::string_view, ScatterMode> kModes[] = {{"sum", ScatterMode::add},
                                                                 {"mean", ScatterMode::add},
                                                                 {"prod", ScatterMode::mul},
                                                                 {"amax", ScatterMode::max},
                                                                 {"amin", ScatterMode::min}};
  const std::string& name = c.text("reduce");
  const auto* entry = std::ranges::find(kModes, name, &std::pair<std::string_view, ScatterMode>::first);
  check(entry != std::end(kModes), "there is no reduction \"{}\"", name);
  const ScatterMode mode = entry->second;
  const auto each = [&](int number) { return b.full(x.dtype(), updates.shape(), number); };
  const bool includes_self = c.flag("include_self");
  if (!includes_self) {
    // Any one of the updates is neutral for their maximum or minimum.
    const Value neutral = mode == ScatterMode::add ? each(0) : mode == ScatterMode::mul ? each(1) : updates;
    x = scatter(x, neutral, ScatterMode::update);
  }
  const Value reduced = scatter(x, updates, mode);
  if (name != "mean") return reduced;
  const Value counts = b.max(scatter(b.full(x.dtype(), x.shape(), includes_self ? 1 : 0), each(1), mode), 1);
  return is_integer(x.dtype()) ? b.floor_div(reduced, counts) : b.div(reduced, counts);
}

/// The fourth argument of a scattering op, with the shape of the index.
Value updates_for(Call& c, Value index) {
  const Value source = c.at(3).to_value(c.b, c.self().dtype());
  return source.rank() == 0 ? c.b.expand(source, index.shape()) : compose::leading_corner(c.b, source, index.shape());
}

template <ScatterMode kMode>
Argument scatter(Call& c) {
  const auto [x, axis, index] = Along(c);
  const ScatterMode mode = !c.has("reduce") ? kMode : c.text("reduce") == "add" ? ScatterMode::add : ScatterMode::mul;
  return c.b.reshape(compose::scatter_elements(c.b, x, index, axis, updates_for(c, index), mode), c.self().shape());
}

Argument scatter_reduce(Call& c) {
  const Along along(c);
  const auto scatter = [&](Value x, Value updates, ScatterMode mode) {
    return compose::scatter_elements(c.b, x, along.index, along.axis, updates, mode);
  };
  return c.b.reshape(reduce_into(c, along.x, updates_for(c, along.index), scatter), c.self().shape());
}

Argument index_reduce(Call& c) {
  const Along along(c);
  const auto scatter = [&](Value x, Value updates, ScatterMode mode) {
    return scatter_slices(c.b, x, along.index, along.axis, updates, mode);
  };
  return c.b.reshape(reduce_into(c, along.x, c.operand("source", along.x.dtype()), scatter), c.self().shape());
}

Value take(Builder& b, Value x, Value index) {
  return b.gather(b.flatten(x), b.wrap_indices(index, x.shape().product()), 0);
}

Argument take_along(Call& c) {
  Builder& b = c.b;
  const Value x = c.self();
  const Value index = c.tensor("indices");
  if (!c.has("dim")) return take(b, x, b.flatten(index));
  const int64_t axis = wrap_axis(c.integer("dim"), x.rank());
  check(index.rank() == x.rank(), "the indices {} do not fit {}", index.type(), x.type());
  const Shape others = b.broadcast(x.shape().with(axis, 1), index.shape().with(axis, 1));
  const Value places = b.expand(b.wrap_indices(index, x.dim(axis)), others.with(axis, index.dim(axis)));
  return b.build(GatherAlong{axis}, {b.expand(x, others.with(axis, x.dim(axis))), places});
}

Argument put(Call& c) {
  Builder& b = c.b;
  const Value flat = b.flatten(c.self());
  const Value places = b.wrap_indices(b.flatten(c.tensor("index")), flat.dim(0));
  const ScatterAlong op{0, c.flag("accumulate") ? ScatterMode::add : ScatterMode::update};
  return b.reshape(b.build(op, {flat, places, b.flatten(c.operand("source", flat.dtype()))}), c.self().shape());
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
  if (c.has("alpha")) updates = arithmetic(c.b, BinaryFn::mul, updates, c.operand("alpha", x.dtype()));
  return c.b.reshape(scatter_slices(c.b, x, c.b.wrap_indices(index, x.dim(axis)), axis, updates, kMode),
                     c.self().shape());
}

Argument masked_select(Call& c) {
  const Shape shape = c.b.broadcast(c.self().shape(), c.tensor("mask").shape());
  const Value places = c.b.nonzero(c.b.flatten(c.b.expand(c.tensor("mask"), shape)));
  return c.b.gather(c.b.flatten(c.b.expand(c.self(), shape)), c.b.flatten(places), 0);
}

/// For each element of a vector of bools, how many up to and including it are true.
Value running_count(Builder& b, Value flags) { return b.build(CumSum{0}, {b.cast(flags, DType::i64)}); }

Argument masked_scatter(Call& c) {
  Builder& b = c.b;
  const Value mask = b.expand(c.tensor("mask"), b.broadcast(c.self().shape(), c.tensor("mask").shape()));
  // A leading filler serves the places before the first chosen one, and keeps an empty source from being indexed.
  const Value source = b.pad_axis(b.flatten(c.tensor("source")), 0, 1, 0);
  return b.select(mask, b.reshape(b.gather(source, running_count(b, b.flatten(mask)), 0), mask.shape()), c.self());
}

/// A scalar counts as a vector.
Value nonzero_places(Call& c) {
  return c.b.nonzero(c.b.reshape(c.at(0).to_value(c.b, DType::boolean), c.self().shape().padded_to(1)));
}

Argument nonzero_by_axis(Call& c) {
  const Value places = nonzero_places(c);
  Values columns;
  for (int64_t axis = 0; axis < places.dim(1).value(); ++axis) columns.push_back(c.b.pick(places, 1, axis));
  return columns;
}

Argument nonzero_static(Call& c) {
  Builder& b = c.b;
  const Shape shape = c.self().shape();
  const Dim size = c.size("size");
  if (shape.product() == 0) return b.full(DType::i64, {size, shape.rank()}, c.size("fill_value"));
  // The k-th true element is where the count first exceeds k.
  const Value counts = running_count(b, b.flatten(c.operand("self", DType::boolean)));
  const Value places = b.unsqueeze(compose::search_sorted(b, counts, b.iota(size), true), 1);
  Shape strides;
  for (int axis = 0; axis < shape.rank(); ++axis) strides.push_back(shape.from(axis + 1).product());
  const Value coordinates = b.mod(b.floor_div(places, b.sizes(strides)), b.sizes(shape));
  return b.select(b.less(places, counts.dim(0)), coordinates, c.size("fill_value"));
}

/// The row at `padding_idx` is not trained.
Argument embedding(Call& c) {
  const Value indices = c.operand("indices", DType::i64);
  const Value rows = c.b.gather(c.self(), indices, 0);
  if (!compose::is_training(c.b)) return rows;
  check(!c.flag("scale_grad_by_freq"), "scale_grad_by_freq is not supported in training");
  if (c.integer("padding_idx") < 0) return rows;
  const Value is_padding = c.b.unsqueeze(c.b.equal(indices, c.size("padding_idx")), indices.rank());
  return c.b.select(is_padding, compose::detach(c.b, rows), rows);
}

constexpr AtenOp kOps[] = {
    {"index|_unsafe_index(self, indices)",
     [](Call& c) -> Argument { return AdvancedIndex(c.b, c.self(), c["indices"].list()).get(); }},
    {"index_put|_unsafe_index_put(self, indices, values, accumulate=False)", index_put},
    {"_index_put_impl(self, indices, values, accumulate=False, ~unsafe=False)", index_put},
    {"index_select(self, dim, index)", index_select},
    {"index_add(self, dim, index, source, alpha=1)", index_update<ScatterMode::add>},
    {"index_copy(self, dim, index, source)", index_update<ScatterMode::update>},
    {"index_fill(self, dim, index, value)", index_update<ScatterMode::update>},
    {"embedding(weight, indices, ~padding_idx=-1, ~scale_grad_by_freq=False, ~sparse=False)", embedding},
    {"gather(self, dim, index, ~sparse_grad=False)", gather},
    {"scatter(self, dim, index, src, reduce=None)", scatter<ScatterMode::update>},
    {"scatter(self, dim, index, value, reduce=None)", scatter<ScatterMode::update>},
    {"scatter_add(self, dim, index, src)", scatter<ScatterMode::add>},
    {"scatter_reduce(self, dim, index, src, reduce, include_self=True)", scatter_reduce},
    {"index_reduce(self, dim, index, source, reduce, include_self=True)", index_reduce},
    {"take(self, index)", [](Call& c) -> Argument { return take(c.b, c.self(), c.tensor("index")); }},
    {"take_along_dim(self, indices, dim=None)", take_along},
    {"put(self, index, source, accumulate=False)", put},
    {"nonzero|argwhere(self)", [](Call& c) -> Argument { return c.b.slice(nonzero_places(c), 1, 0, c.self().rank()); }},
    {"nonzero_numpy(self)", nonzero_by_axis},
    {"where(condition)", nonzero_by_axis},
    {"nonzero_static(self, size, fill_value=-1)", nonzero_static},
    {"masked_select(self, mask)", masked_select},
    {"masked_scatter(self, mask, source)", masked_scatter},
};

}  // namespace

Family indexing_ops() { return {"Indexing and scattering", kOps}; }

}  // namespace transom::torch
