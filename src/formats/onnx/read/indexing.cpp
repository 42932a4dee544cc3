// Gathering, scattering and selecting.

#include "compose/indexing.h"

#include "compose/search.h"
#include "formats/onnx/read/table.h"
#include "reference/kernels/movement.h"

namespace transom::onnx {
namespace {

/// `scatter(data, updates, mode)` with the node's reduction. A mean counts the data as one of its terms.
Value reduced(OnnxNode& n, FunctionRef<Value(Value, Value, ScatterMode)> scatter) {
  Builder& b = n.b;
  const Value data = n.input(0);
  const Value updates = n.input(2);
  if (n.text("reduction", "none") != "mean")
    return scatter(data, updates, static_cast<ScatterMode>(n.choice("reduction", kScatterModes)));
  const DType dtype = is_float(data.dtype()) ? precise(b, data).dtype() : DType::i64;
  const Value sums = scatter(b.cast(data, dtype), b.cast(updates, dtype), ScatterMode::add);
  const Value counts = scatter(b.full(dtype, data.shape(), 1), b.full(dtype, updates.shape(), 1), ScatterMode::add);
  return b.cast(is_float(dtype) ? b.div(sums, counts) : b.floor_div(sums, counts), data.dtype());
}

Results scatter_nd(OnnxNode& n) {
  return reduced(n, [&](Value data, Value updates, ScatterMode mode) {
    return compose::scatter_nd(n.b, data, n.input(1), updates, mode);
  });
}

Results gather(OnnxNode& n) {
  const Value x = n.input(0);
  const int64_t axis = n.axis(0, x.rank());
  const Value indices = n.b.wrap_indices(n.input(1), x.dim(axis));
  const std::optional<Shape> known = sizes_of(indices);
  if (known && indices.rank() == 0) return n.b.pick(x, axis, (*known)[0]);
  return n.b.gather(x, indices, axis);
}

Results gather_elements(OnnxNode& n) {
  const Value x = n.input(0);
  const int64_t axis = n.axis(0, x.rank());
  return compose::gather_elements(n.b, x, n.b.wrap_indices(n.input(1), x.dim(axis)), axis);
}

Results scatter_elements(OnnxNode& n) {
  const Value x = n.input(0);
  const int64_t axis = n.axis(0, x.rank());
  const Value indices = n.b.wrap_indices(n.input(1), x.dim(axis));
  return reduced(n, [&](Value data, Value updates, ScatterMode mode) {
    return compose::scatter_elements(n.b, data, indices, axis, updates, mode);
  });
}

Results tensor_scatter(OnnxNode& n) {
  Builder& b = n.b;
  const Value cache = n.input(0);
  const Value update = n.input(1);
  const int64_t axis = n.axis(-2, cache.rank());
  check(axis > 0 && update.rank() == cache.rank(), "cannot write {} along axis {}", update.type(), axis);
  const bool circular = n.choice("mode", {"linear", "circular"}) == 1;
  if (!n.optional_input(2)) return b.build(SliceUpdate{axis, 0}, {cache, update});
  Value places = b.add(b.along_axis(b.iota(update.dim(axis)), axis, cache.rank()),
                       b.along_axis(b.cast(n.input(2), DType::i64), 0, cache.rank()));
  if (circular) places = b.mod(places, cache.dim(axis));
  return b.build(ScatterAlong{axis}, {cache, b.expand(places, update.shape()), update});
}

/// As [count, rank]. Before opset 11 a range was written as the nonzero places of a vector of ones.
Value true_places(Builder& b, Value x) {
  if (x.rank() == 1 && x.produced_by<Expand>() != nullptr && scalar_of(x.node().inputs[0]).value_or(0) != 0)
    return b.unsqueeze(b.iota(x.dim(0)), 1);
  const Value mask = b.reshape(b.cast(x, DType::boolean), x.shape().padded_to(1));
  const Tensor* fixed = constant_of(mask);
  return fixed != nullptr ? b.constant(kernels::nonzero(*fixed)) : b.nonzero(mask);
}

Results compress(OnnxNode& n) {
  const Value x = n.has("axis") ? n.input(0) : n.b.flatten(n.input(0));
  return n.b.gather(x, n.b.flatten(true_places(n.b, n.b.flatten(n.input(1)))), n.axis(0, x.rank()));
}

Results one_hot(OnnxNode& n) {
  Builder& b = n.b;
  const Dim depth = n.input_size(1, kAnySize);
  const Value indices = b.wrap_indices(b.cast(n.input(0), DType::i64), depth);
  const Value hot = compose::one_hot(b, indices, depth, n.axis(-1, indices.rank() + 1));
  const Value values = b.reshape(n.input(2), {2});
  return b.select(hot, b.pick(values, 0, 1), b.pick(values, 0, 0));
}

Results top_k(OnnxNode& n) {
  n.ignore("sorted");  // A sorted result is also a valid unsorted one.
  const Value x = n.input(0);
  const int64_t axis = n.axis(-1, x.rank());
  const Dim count = n.has("k") ? n.integer("k") : n.input_size(1, kAnySize);
  const Value places = n.b.build(ArgSort{axis, n.flag("largest", true), count}, {x});
  return Values{n.b.build(GatherAlong{axis}, {x, places}), places};
}

Results unique(OnnxNode& n) {
  const Value x = n.has("axis") ? n.input(0) : n.b.flatten(n.input(0));
  const auto grouping = n.flag("sorted", true) ? compose::Grouping::sorted : compose::Grouping::first_seen;
  const compose::Groups groups = compose::unique(n.b, x, n.axis(0, x.rank()), grouping);
  return Values{groups.values, groups.firsts, groups.inverse, groups.counts};
}

Results reverse_sequence(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const int64_t time = wrap_axis(n.integer("time_axis", 0), x.rank());
  const Value lengths = b.along_axis(n.input(1), wrap_axis(n.integer("batch_axis", 1), x.rank()), x.rank());
  const Value steps = b.along_axis(b.iota(x.dim(time)), time, x.rank());
  const Value sources = b.select(b.less(steps, lengths), b.sub(b.sub(lengths, 1), steps), steps);
  return b.build(GatherAlong{time}, {x, b.expand(sources, x.shape())});
}

constexpr OnnxOp kOps[] = {
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND",
     [](OnnxNode& n) -> Results {
       return compose::gather_nd(n.b, n.input(0), n.input(1), n.integer("batch_dims", 0));
     }},
    {"Scatter|ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
    {"TensorScatter", tensor_scatter},
    {"NonZero",
     [](OnnxNode& n) -> Results {
       return n.b.transpose(true_places(n.b, n.input(0)), {1, 0});
     }},
    {"Compress", compress},
    {"OneHot", one_hot},
    {"TopK", top_k},
    {"Unique", unique},
    {"ReverseSequence", reverse_sequence},
};

}  // namespace

Family indexing_ops() { return kOps; }

}  // namespace transom::onnx
