#include <algorithm>
#include <numeric>

#include "ir/builder.h"
#include "tensor/cast.h"
#include "tensor/strided.h"

namespace transom {
namespace {

/// No axis is this long, so a bound beyond it means "to the end" even where sizes have no upper limit.
constexpr int64_t kBeyondAnyAxis = int64_t{1} << 48;

Dim slice_bound(const Builder& b, const Dim& size, const Dim& bound) {
  if (bound.range().lowest >= kBeyondAnyAxis) return size;
  if (bound.range().highest <= -kBeyondAnyAxis) return 0;
  if (b.proves(less_equal(0, bound))) return b.proves(less_equal(bound, size)) ? bound : min(bound, size);
  if (b.proves(less(bound, 0))) return b.proves(less_equal(0, bound + size)) ? bound + size : max(bound + size, 0);
  return min(max(bound + size * indicator(less(bound, 0)), 0), size);
}

/// Whether the value is never negative, as far as a look at the last few ops shows.
bool is_nonnegative(Value x, int depth) {
  const Node& node = x.node();
  if (const Tensor* tensor = constant_of(x))
    return std::ranges::all_of(to_ints(*tensor), [](int64_t i) { return i >= 0; });
  if (const auto sizes = sizes_of(x))
    return std::ranges::all_of(*sizes, [](const Dim& i) { return proves(less_equal(0, i)); });
  if (node.op.as<Iota>() || node.op.as<ArgSort>() || node.op.as<ArgExtreme>() || node.op.as<NonZero>()) return true;
  if (depth == 0 || x.dtype() != DType::i64) return false;
  const auto nonnegative = [&](Value operand) { return is_nonnegative(operand, depth - 1); };
  if (const auto* binary = node.op.as<Binary>()) {
    const BinaryFn fn = binary->fn;
    if (fn == BinaryFn::max) return std::ranges::any_of(node.inputs, nonnegative);
    const bool keeps_sign =
        fn == BinaryFn::add || fn == BinaryFn::mul || fn == BinaryFn::floor_div || fn == BinaryFn::min;
    return keeps_sign && std::ranges::all_of(node.inputs, nonnegative);
  }
  return (node.op.as<Reshape>() || node.op.as<Slice>() || node.op.as<Expand>()) && nonnegative(node.inputs[0]);
}

/// `x[:1]` of an axis that may be empty has the size min(n, 1), and only a literal 1 broadcasts. So each such axis of
/// `x` that is to broadcast against `other` gets exactly one element, which is not used where both are empty.
Value with_literal_ones(Builder& b, Value x, Value other) {
  for (int64_t back = 1; back <= std::min(x.rank(), other.rank()); ++back) {
    const Dim size = x.dim(-back);
    if (size.is_constant() || size.range().highest > 1 || other.dim(-back).range().highest <= 1) continue;
    const int64_t axis = x.rank() - back;
    b.require(either(equal(size, 1), equal(other.dim(-back), 0)), "the sizes broadcast");
    x = b.slice(b.concat({x, b.full(x.dtype(), x.shape().with(axis, 1), 0)}, axis), axis, 0, 1);
  }
  return x;
}

}  // namespace

Ints axis_range(int64_t first, int64_t end) {
  Ints axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

int64_t wrap_axis(int64_t axis, int64_t rank) {
  check(-rank <= axis && axis < rank, "axis {} is outside a tensor of rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints wrap_axes(Ints axes, int64_t rank) {
  for (int64_t& axis : axes) axis = wrap_axis(axis, rank);
  std::ranges::sort(axes);
  check(std::ranges::adjacent_find(axes) == axes.end(), "an axis is named twice");
  return axes;
}

Span python_slice(const Builder& b, const Dim& size, const std::optional<Dim>& start, const std::optional<Dim>& stop,
                  int64_t step) {
  check(step > 0, "a slice's step must be positive, not {}", step);
  const Dim begin = start ? slice_bound(b, size, *start) : 0;
  const Dim end = stop ? slice_bound(b, size, *stop) : size;
  return {begin, ceil_div(b.proves(less_equal(begin, end)) ? end - begin : max(end - begin, 0),
                          std::min(step, kBeyondAnyAxis))};
}

Value Builder::scalar(DType dtype, const Operand& number) {
  if (const auto* value = std::get_if<Value>(&number.held_)) return cast(*value, dtype);
  if (const auto* real = std::get_if<double>(&number.held_)) return constant(tensor_of(dtype, {}, {*real}));
  const Dim& size = std::get<Dim>(number.held_);
  if (size.is_constant()) return constant(integer_tensor(dtype, {}, {size.value()}));
  return cast(build(Sizes{{size}, DType::i64, true}, {}), dtype);
}

Value Builder::filled_constant(DType dtype, const Shape& shape, double number) {
  // The size may be one that a file only declares, with no bytes behind it.
  constexpr int64_t kMostStored = 1 << 22;
  if (!shape.is_constant() || element_count(shape.values()) > kMostStored) return full(dtype, shape, number);
  return constant(gather_strided(tensor_of(dtype, {}, {number}), shape.values(), Layout::broadcast({}, shape.size())));
}

Value Builder::arange(const Dim& start, const Dim& stop, const Dim& step) {
  const Dim count = step == 1 ? stop - start : -transom::floor_div(start - stop, step);
  const Value steps = iota(proves(transom::less_equal(0, count)) ? count : transom::max(count, 0));
  const Value scaled = step == 1 ? steps : mul(steps, step);
  return start == 0 ? scaled : add(scaled, start);
}

std::pair<Value, Value> Builder::to_values(const Operand& x, const Operand& y) {
  const auto* left = std::get_if<Value>(&x.held_);
  const auto* right = std::get_if<Value>(&y.held_);
  check((left != nullptr || right != nullptr) && (!left || *left) && (!right || *right), "an operand is missing");
  return {left != nullptr ? *left : scalar(right->dtype(), x), right != nullptr ? *right : scalar(left->dtype(), y)};
}

Value Builder::binary(BinaryFn fn, const Operand& x, const Operand& y) {
  const auto [left, right] = to_values(x, y);
  return build(Binary{fn}, {with_literal_ones(*this, left, right), with_literal_ones(*this, right, left)});
}

Value Builder::trunc_div(Value x, Value y) {
  if (is_nonnegative(x, 4) && is_nonnegative(y, 4)) return floor_div(x, y);
  return floor_div(sub(x, binary(BinaryFn::fmod, x, y)), y);
}

Value Builder::select(Value condition, const Operand& x, const Operand& y) {
  const auto [left, right] = to_values(x, y);
  return build(Select{}, {condition, left, right});
}

Value Builder::reshape_inferring(Value x, Shape shape) {
  const auto unknown = std::ranges::find(shape, Dim(-1));
  if (unknown == shape.end()) return reshape(x, std::move(shape));
  // Dividing one size at a time finds quotients that the expanded products would hide.
  Shape factors = x.shape();
  Dim divisor = 1;
  for (const Dim& size : shape.without(unknown - shape.begin())) {
    check(size != 0 && size != -1, "cannot infer a size of {} from {}", shape, x.shape());
    const auto twin = std::ranges::find(factors, size);
    if (twin != factors.end()) {
      factors.erase(twin);
    } else {
      divisor = divisor * size;
    }
  }
  *unknown = transom::floor_div(factors.product(), divisor);
  return reshape(x, std::move(shape));
}

Value Builder::insert_axes(Value x, const Ints& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : wrap_axes(axes, x.rank() + std::ssize(axes))) shape = shape.spliced(axis, 0, {1});
  return reshape(x, shape);
}

Value Builder::squeeze(Value x, const Ints& axes) {
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.dim(axis));
  }
  return reshape(x, shape);
}

Value Builder::along_axis(Value vector, int64_t axis, int64_t rank) {
  return reshape(vector, Shape::filled(rank - axis, 1).with(0, vector.shape().product()));
}

Value Builder::swap_axes(Value x, int64_t a, int64_t b) {
  Ints perm = axis_range(0, x.rank());
  std::swap(perm[wrap_axis(a, x.rank())], perm[wrap_axis(b, x.rank())]);
  return transpose(x, perm);
}

Value Builder::move_axis(Value x, int64_t from, int64_t to) {
  from = wrap_axis(from, x.rank());
  Ints perm = axis_range(0, x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + wrap_axis(to, x.rank()), from);
  return transpose(x, perm);
}

Value Builder::expand(Value x, const Shape& shape) {
  return build(Expand{shape}, {reshape(x, x.shape().padded_to(shape.rank()))});
}

Value Builder::tile(Value x, const Shape& repeats) {
  check(repeats.rank() == x.rank(), "cannot repeat {} by {}", x.type(), repeats);
  Shape ones = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (ones[axis] == 1) ones[axis] = repeats[axis];
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Shape shape = x.shape();
    if (shape[axis] == 1 || repeats[axis] == 1) continue;
    ones[axis] = shape[axis] * repeats[axis];
    x = reshape(expand(unsqueeze(x, axis), shape.spliced(axis, 0, {repeats[axis]})), shape.with(axis, ones[axis]));
  }
  return expand(x, ones);
}

Value Builder::slice(Value x, int64_t axis, const Dim& begin, const Dim& size, int64_t step) {
  axis = wrap_axis(axis, x.rank());
  Ints steps(x.rank(), 1);
  steps[axis] = size == 1 ? 1 : step;
  return build(Slice{Shape::filled(x.rank(), 0).with(axis, begin), x.shape().with(axis, size), steps}, {x});
}

Value Builder::python_slice(Value x, int64_t axis, const std::optional<Dim>& start, const std::optional<Dim>& stop,
                            int64_t step) {
  if (step < 0) {
    // Position i of the axis is position -1 - i of its mirror image.
    const auto mirrored = [](const std::optional<Dim>& bound) -> std::optional<Dim> {
      if (!bound) return std::nullopt;
      return -1 - transom::max(transom::min(*bound, 2 * kBeyondAnyAxis), -2 * kBeyondAnyAxis);
    };
    return python_slice(flip(x, {axis}), axis, mirrored(start), mirrored(stop), -std::max(step, -kBeyondAnyAxis));
  }
  const Span span = transom::python_slice(*this, x.dim(axis), start, stop, step);
  return slice(x, axis, span.begin, span.count, step);
}

Value Builder::stack(Values parts, int64_t axis) {
  for (Value& part : parts) part = unsqueeze(part, wrap_axis(axis, part.rank() + 1));
  return concat(std::move(parts), axis);
}

Value Builder::pad(Value x, PadMode mode, const Shape& before, const Shape& after, double value) {
  check(before.rank() == x.rank() && after.rank() == x.rank(), "the padding does not fit {}", x.type());
  Pad growth{mode, {}, {}, value};
  Slice kept{{}, {}, Ints(x.rank(), 1)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    growth.before.push_back(transom::max(before[axis], 0));
    growth.after.push_back(transom::max(after[axis], 0));
    kept.begin.push_back(growth.before[axis] - before[axis]);
    kept.size.push_back(before[axis] + x.dim(axis) + after[axis]);
  }
  return build(kept, {build(growth, {x})});
}

Value Builder::pad_axis(Value x, int64_t axis, const Dim& before, const Dim& after) {
  const Shape none = Shape::filled(x.rank(), 0);
  return pad(x, PadMode::constant, none.with(axis, before), none.with(axis, after));
}

Value Builder::rotate(Value x, int64_t axis, const Dim& count) {
  const Dim size = x.dim(axis);
  const Dim rest = size - count;
  if (count == 0 || rest == 0) return x;
  // Slices are cheaper, but Core ML cannot have one that is empty at some sizes.
  if (proves(transom::less(0, count)) && proves(transom::less(0, rest))) {
    return concat({slice(x, axis, rest, count), slice(x, axis, 0, rest)}, axis);
  }
  return gather(x, mod(add(iota(size), rest), size), axis);
}

Value Builder::wrap_indices(Value indices, const Dim& size) {
  check(is_integer(indices.dtype()), "indices are integers, not {}", indices.dtype());
  const Value wide = cast(indices, DType::i64);
  return is_nonnegative(wide, 6) ? wide : select(less(wide, 0), add(wide, size), wide);
}

Value Builder::nonzero(Value mask) {
  // One mask has one count. A second symbol for it would need a guard that the two are equal.
  for (const Scope& scope : scopes_) {
    for (const Node* node : scope.region->nodes) {
      if (node->op.as<NonZero>() != nullptr && node->inputs[0] == mask) return node->result();
    }
  }
  return build(NonZero{new_symbol({0, std::max<int64_t>(mask.shape().product().range().highest, 1)})}, {mask});
}

Value Builder::matmul(Value x, Value y) {
  check(x.rank() > 0 && y.rank() > 0, "cannot multiply {} and {} as matrices", x.type(), y.type());
  const Value product = build(MatMul{}, {x.rank() == 1 ? unsqueeze(x, 0) : x, y.rank() == 1 ? unsqueeze(y, 1) : y});
  Ints added;
  if (x.rank() == 1) added.push_back(product.rank() - 2);
  if (y.rank() == 1) added.push_back(product.rank() - 1);
  return squeeze(product, added);
}

Values Builder::if_else(Value condition, FunctionRef<Values()> when_true, FunctionRef<Values()> when_false) {
  const Region* first = region({}, [&](const Values&) { return when_true(); });
  return if_else(condition, *first, *region({}, [&](const Values&) { return when_false(); }));
}

Values Builder::if_else(Value condition, const Region& when_true, const Region& when_false) {
  Shape sizes;
  for (size_t i = 0; i < std::min(when_true.results.size(), when_false.results.size()); ++i) {
    const Shape& a = when_true.results[i].shape();
    const Shape& b = when_false.results[i].shape();
    for (int axis = 0; axis < std::min(a.rank(), b.rank()); ++axis) {
      const Range range{std::max<int64_t>(std::min(a[axis].range().lowest, b[axis].range().lowest), 0),
                        std::max(a[axis].range().highest, b[axis].range().highest)};
      sizes.push_back(a[axis] == b[axis] ? a[axis] : new_symbol(range));
    }
  }
  return build_node(If{sizes}, {reshape(condition, {})}, {&when_true, &when_false});
}

Values Builder::while_loop(const Values& initial, FunctionRef<Value(const Values&)> test,
                           FunctionRef<Values(const Values&)> step) {
  const Types types = types_of(initial);
  const Region* first = region(types, [&](const Values& carried) { return Values{reshape(test(carried), {})}; });
  return build_node(While{}, initial, {first, region(types, step)});
}

}  // namespace transom
