// Ops that take or give positions, and reductions.

#include "compose/indexing.h"

#include "formats/coreml/common/arrays.h"
#include "formats/coreml/program/read/families.h"

namespace transom::coreml::mil {
namespace {

Value int32(MilCall& c, Value x) { return c.b.cast(x, DType::i32); }

/// From iOS 17, a negative index is out of range.
Indexing indexing_of(MilCall& c, Value x) {
  c.accept("validate_indices");  // An index out of range is always an error here.
  if (c.type().ends_with("_nd")) return {Addressing::coordinates};
  return {c.type().ends_with("_along_axis") ? Addressing::elements : Addressing::slices, c.axis(0, x.rank()),
          c.version() < kIos17};
}

/// The first `batch_rank` axes of x and of the indices go together.
Value gather_in_batches(Builder& b, Value x, Value indices, const Indexing& how, int64_t batch_rank) {
  const int64_t axis = how.axis;
  check(batch_rank > 0 && batch_rank <= axis && batch_rank <= indices.rank(), "batch_dims cannot be {}", batch_rank);
  const Shape picks = indices.shape().from(batch_rank);
  const Shape lined_up = x.shape().with(axis, picks.product());
  const Shape spread =
      indices.shape()
          .first(batch_rank)
          .followed_by(Shape::filled(x.rank() - batch_rank, 1).with(axis - batch_rank, picks.product()));
  const Value picked =
      gathered(b, {Addressing::elements, axis, how.wraps}, x, b.expand(b.reshape(indices, spread), lined_up));
  return b.reshape(picked, x.shape().spliced(axis, 1, picks));
}

Value gather(MilCall& c) {
  const int64_t batch_rank = c.integer("batch_dims", 0);
  const Indexing how = indexing_of(c, c.x());
  const Value indices = c.value("indices");
  if (batch_rank == 0) return gathered(c.b, how, c.x(), indices);
  return how.addressing == Addressing::coordinates ? compose::gather_nd(c.b, c.x(), indices, batch_rank)
                                                   : gather_in_batches(c.b, c.x(), indices, how, batch_rank);
}

Value scatter(MilCall& c) {
  const size_t mode = c.choice("mode", {"update", "add", "sub", "mul", "div", "max", "min"}, 1);
  const Value data = c.value("data");
  return scattered(c.b, indexing_of(c, data), static_cast<Combining>(mode), data, c.value("indices"),
                   c.value("updates"));
}

Value one_hot(MilCall& c) {
  const Value indices = c.b.cast(c.value("indices"), DType::i64);
  const Value hot =
      compose::one_hot(c.b, indices, c.sizes("one_hot_vector_size", kAnySize).at(0), c.axis(-1, indices.rank() + 1));
  const DType dtype = dtype_of(c.declared().dtype);
  return c.b.select(hot, c.b.scalar(dtype, c.number("on_value", 1)), c.number("off_value", 0));
}

Value kept_or_dropped(MilCall& c, Value result, const Ints& axes) {
  return c.flag("keep_dims") ? result : c.b.squeeze(result, axes);
}

template <Reduction kReduction>
Value reduce(MilCall& c) {
  const bool is_one_step = kReduction <= Reduction::min && (kReduction != Reduction::mean || is_float(c.x().dtype()));
  const bool is_exact =
      is_integer(c.x().dtype()) && (kReduction == Reduction::l1 || kReduction == Reduction::sum_square);
  return kept_or_dropped(c, reduced(c.b, kReduction, is_one_step || is_exact ? c.x() : c.wide(), c.axes()), c.axes());
}

Value arg_extreme(MilCall& c) {
  c.choice("output_dtype", {"int32", "uint16"});
  const int64_t axis = c.axis(-1, c.x().rank());
  return int32(c, kept_or_dropped(c, c.b.build(ArgExtreme{axis, c.type() == "reduce_argmax"}, {c.x()}), {axis}));
}

Value argsort(MilCall& c) {
  const int64_t axis = c.axis(-1, c.x().rank());
  return int32(c, c.b.build(ArgSort{axis, !c.flag("ascending"), c.x().dim(axis)}, {c.x()}));
}

Values topk(MilCall& c) {
  c.accept("sort");  // A sorted result is also a valid unsorted one.
  c.choice("output_indices_dtype", {"int32", "uint16"});
  const int64_t axis = c.axis(-1, c.x().rank());
  const Dim count = c.has("k") ? c.sizes("k", kAnySize).at(0) : 1;
  const Value places = c.b.build(ArgSort{axis, !c.flag("ascending"), count}, {c.x()});
  const Value values = c.b.build(GatherAlong{axis}, {c.x(), places});
  return c.flag("return_indices", true) ? Values{values, int32(c, places)} : Values{values};
}

Values classify(MilCall& c) {
  const Value labels = c.value("classes");
  const Value probabilities = c.b.reshape(c.value("probabilities"), labels.shape());
  return {c.b.gather(labels, c.b.build(ArgExtreme{0, true}, {probabilities}), 0), probabilities};
}

constexpr OpReader kReaders[] = {
    {"gather gather_along_axis gather_nd", gather},
    {"scatter scatter_along_axis scatter_nd", scatter},
    {"one_hot", one_hot},
    {"non_zero", [](MilCall& c) { return int32(c, c.b.nonzero(c.b.cast(c.x(), DType::boolean))); }},
    {"reduce_sum", reduce<Reduction::sum>},
    {"reduce_mean", reduce<Reduction::mean>},
    {"reduce_prod", reduce<Reduction::prod>},
    {"reduce_max", reduce<Reduction::max>},
    {"reduce_min", reduce<Reduction::min>},
    {"reduce_l1_norm", reduce<Reduction::l1>},
    {"reduce_l2_norm", reduce<Reduction::l2>},
    {"reduce_sum_square", reduce<Reduction::sum_square>},
    {"reduce_log_sum", reduce<Reduction::log_sum>},
    {"reduce_log_sum_exp", reduce<Reduction::log_sum_exp>},
    {"reduce_argmax reduce_argmin", arg_extreme},
    {"cumsum",
     [](MilCall& c) {
       return cumulative_sum(c.b, c.x(), c.axis(0, c.x().rank()), c.flag("exclusive"), c.flag("reverse"));
     }},
    {"argsort", argsort},
    {"topk", topk},
    {"classify", classify},
};

}  // namespace

OpFamily indexing_ops() { return kReaders; }

}  // namespace transom::coreml::mil
