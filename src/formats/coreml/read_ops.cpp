#include <algorithm>

#include "formats/coreml/mil_call.h"
#include "formats/coreml/names.h"

namespace transom::coreml {
namespace {

constexpr Range kAnySize{0, Range::kUnbounded};

Value int32(MilCall& c, Value x) { return c.b.cast(x, DType::i32); }

Values unary(MilCall& c) {
  UnaryFn fn = std::ranges::find(kUnaryNames, c.type(), &UnaryName::name)->fn;
  constexpr std::string_view kGeluModes[] = {"EXACT", "TANH_APPROXIMATION"};
  if (fn == UnaryFn::gelu && c.choice("mode", kGeluModes) == 1) fn = UnaryFn::gelu_tanh;
  const double epsilon = fn == UnaryFn::log     ? c.number("epsilon", 1e-45)
                         : fn == UnaryFn::rsqrt ? c.number("epsilon", 1e-12)
                                                : 0;
  return {c.b.unary(fn, epsilon == 0 ? c.x() : c.b.add(c.x(), epsilon))};
}

Values binary(MilCall& c) {
  const BinaryFn fn = std::ranges::find(kBinaryNames, c.type(), &BinaryName::name)->fn;
  if (fn == BinaryFn::floor_div && is_float(c.x().dtype())) return {c.b.floor(c.b.div(c.x(), c.value("y")))};
  return {c.b.binary(fn, c.x(), c.value("y"))};
}

Values activation(MilCall& c) {
  const auto fn = static_cast<ActivationFn>(std::ranges::find(kActivationNames, c.type()) - kActivationNames);
  const bool has_beta = fn == ActivationFn::clamp || fn == ActivationFn::hard_sigmoid;
  return {c.b.build(Activation{fn, c.number("alpha", fn == ActivationFn::hard_sigmoid ? 0.2 : 0.01),
                               has_beta ? c.number("beta", 0.5) : 0},
                    {c.x()})};
}

Values cast(MilCall& c) {
  const std::string_view name = c.text("dtype", "");
  const auto* entry = std::ranges::find(kCastNames, name, &std::pair<std::string_view, DType>::first);
  check(entry != std::end(kCastNames), "the dtype \"{}\" is not supported", name);
  return {c.b.cast(c.x(), entry->second)};
}

Values range(MilCall& c) {
  const Dim start = c.sizes("start").at(0);
  const Dim step = c.sizes("step").at(0);
  return {int32(c, c.b.arange(start, c.sizes("end").at(0), step))};
}

Values reshape(MilCall& c) {
  const Shape shape = c.sizes("shape", kAnySize);
  check(std::ranges::count(shape, Dim(0)) == 0, "a 0 in the shape is not supported");
  return {c.b.reshape_inferring(c.x(), shape)};
}

Values transpose(MilCall& c) {
  Ints perm = c.integers("perm");
  for (int64_t& axis : perm) axis = wrap_axis(axis, c.x().rank());
  return {c.b.transpose(c.x(), perm)};
}

template <class List>
List one_per_axis(List list, Value x) {
  check(std::ssize(list) == x.rank(), "a parameter has {} entries for the axes of {}", list.size(), x.type());
  return list;
}

Values slice_by_index(MilCall& c) {
  Value x = c.x();
  const Shape begin = one_per_axis(c.sizes("begin"), x);
  const Shape end = one_per_axis(c.sizes("end"), x);
  const auto list = [&](std::string_view name, int64_t usual) {
    return one_per_axis(c.integers(name, Ints(x.rank(), usual)), x);
  };
  const Ints strides = list("stride", 1);
  const Ints from_start = list("begin_mask", 0);
  const Ints to_end = list("end_mask", 0);
  check(list("squeeze_mask", 0) == Ints(x.rank(), 0), "squeeze_mask is not supported");
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x = c.b.python_slice(x, axis, from_start[axis] != 0 ? std::nullopt : std::optional(begin[axis]),
                         to_end[axis] != 0 ? std::nullopt : std::optional(end[axis]), strides[axis]);
  }
  return {x};
}

Values slice_by_size(MilCall& c) {
  Value x = c.x();
  const Shape begin = one_per_axis(c.sizes("begin"), x);
  const Shape size = one_per_axis(c.sizes("size", kAnySize), x);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim first = begin[axis] + x.dim(axis) * indicator(less(begin[axis], 0));
    x = c.b.slice(x, axis, first, size[axis] == -1 ? x.dim(axis) - first : size[axis]);
  }
  return {x};
}

Values concat(MilCall& c) {
  c.expect_off("interleave");
  Values parts = c.values("values");
  for (Value& part : parts) part = c.b.reshape(part, part.shape().padded_to(1));
  return {c.b.concat(parts, c.axis(0, parts[0].rank()))};
}

Values pad(MilCall& c) {
  const Value x = c.x();
  const Shape amounts = c.sizes("pad", kAnySize);
  check(amounts.rank() % 2 == 0 && amounts.rank() <= 2 * x.rank(), "the padding {} does not fit {}", amounts, x.type());
  Shape before = Shape::filled(x.rank() - amounts.rank() / 2, 0);
  Shape after = before;
  for (int i = 0; i < amounts.rank(); ++i) (i % 2 == 0 ? before : after).push_back(amounts[i]);
  const auto mode = static_cast<PadMode>(c.choice("mode", enum_names<PadMode>().first(3)));
  return {c.b.build(Pad{mode, before, after, c.number("constant_val", 0)}, {x})};
}

/// The axis and the indices of the gathers and the scatter. From iOS 17 a negative index is out of range.
std::pair<int64_t, Value> indexed(MilCall& c, Value x) {
  c.flag("validate_indices");  // An index out of range is always an error here.
  c.expect_off("batch_dims");
  const int64_t axis = c.axis(0, x.rank());
  return {axis, c.version() >= kIos17 ? c.b.cast(c.value("indices"), DType::i64)
                                      : c.b.wrap_indices(c.value("indices"), x.dim(axis))};
}

template <class T>
Values gather(MilCall& c) {
  const auto [axis, indices] = indexed(c, c.x());
  return {c.b.build(T{axis}, {c.x(), indices})};
}

Values scatter(MilCall& c) {
  const auto [axis, indices] = indexed(c, c.value("data"));
  const ScatterMode mode =
      c.has("mode") ? static_cast<ScatterMode>(c.choice("mode", enum_names<ScatterMode>())) : ScatterMode::add;
  return {c.b.build(ScatterAlong{axis, mode}, {c.value("data"), indices, c.value("updates")})};
}

Ints axes_or_all(MilCall& c) { return wrap_axes(c.integers("axes", axis_range(0, c.x().rank())), c.x().rank()); }

Value kept_or_dropped(MilCall& c, Value reduced, const Ints& axes) {
  return c.flag("keep_dims") ? reduced : c.b.squeeze(reduced, axes);
}

Values reduce(MilCall& c) {
  const auto names = enum_names<ReduceFn>();
  const auto fn =
      static_cast<ReduceFn>(std::ranges::find(names, c.type().substr(c.type().find('_') + 1)) - names.begin());
  return {kept_or_dropped(c, c.b.reduce(fn, c.x(), axes_or_all(c)), axes_or_all(c))};
}

void expect_int32(MilCall& c, std::string_view parameter) {
  check(c.text(parameter, "int32") == "int32", "only int32 indices are supported");
}

Values arg_extreme(MilCall& c) {
  expect_int32(c, "output_dtype");
  const int64_t axis = c.axis(-1, c.x().rank());
  return {int32(c, kept_or_dropped(c, c.b.build(ArgExtreme{axis, c.type() == "reduce_argmax"}, {c.x()}), {axis}))};
}

Values cumsum(MilCall& c) {
  c.expect_off("exclusive");
  c.expect_off("reverse");
  return {c.b.build(CumSum{c.axis(0, c.x().rank())}, {c.x()})};
}

Values sort(MilCall& c) {
  const int64_t axis = c.axis(-1, c.x().rank());
  const bool whole = c.type() == "argsort";
  const Value places =
      c.b.build(ArgSort{axis, !c.flag("ascending"), whole ? c.x().dim(axis) : c.integer("k", 1)}, {c.x()});
  if (whole) return {int32(c, places)};
  c.flag("sort");  // A sorted result is also a valid unsorted one.
  expect_int32(c, "output_indices_dtype");
  const Value values = c.b.build(GatherAlong{axis}, {c.x(), places});
  return c.flag("return_indices", true) ? Values{values, int32(c, places)} : Values{values};
}

Values matmul(MilCall& c) {
  const MatMul op{c.flag("transpose_x"), c.flag("transpose_y")};
  return {op.transpose_a || op.transpose_b ? c.b.build(op, {c.x(), c.value("y")}) : c.b.matmul(c.x(), c.value("y"))};
}

Values with_weights(MilCall& c, Value x) {
  return c.has("bias") ? Values{x, c.value("weight"), c.value("bias")} : Values{x, c.value("weight")};
}

Values linear(MilCall& c) {
  const Value result = c.b.build(Linear{}, with_weights(c, c.b.reshape(c.x(), c.x().shape().padded_to(2))));
  return {c.x().rank() == 1 ? c.b.squeeze(result, {0}) : result};
}

/// Fills in the attributes that convolutions and poolings share.
template <class Windowed>
Windowed windowed(MilCall& c, Windowed op) {
  const int64_t spatial = std::max(c.x().rank() - 2, 0);
  constexpr std::string_view kPadTypes[] = {"valid", "custom"};
  const Ints pads = c.integers("pad", Ints(2 * spatial, 0));
  const bool custom = c.choice("pad_type", kPadTypes) == 1;
  check(std::ssize(pads) == 2 * spatial, "pad has {} entries", pads.size());
  op.strides = c.integers("strides", Ints(spatial, 1));
  op.dilations = c.integers("dilations", Ints(spatial, 1));
  for (size_t i = 0; i < pads.size(); ++i) (i % 2 == 0 ? op.pad_before : op.pad_after).push_back(custom ? pads[i] : 0);
  return op;
}

template <class Convolution>
Values convolution(MilCall& c) {
  const Value result = c.b.build(windowed(c, Convolution{.groups = c.integer("groups", 1)}), with_weights(c, c.x()));
  check(!c.has("output_shape") || Shape::of(c.integers("output_shape")) == result.shape(),
        "only the natural output_shape is supported");
  return {result};
}

Values pool(MilCall& c) {
  c.expect_off("ceil_mode");
  const PoolFn fn = c.type() == "max_pool"                   ? PoolFn::max
                    : c.flag("exclude_padding_from_average") ? PoolFn::average_inside
                                                             : PoolFn::average;
  return {c.b.build(windowed(c, Pool{fn, c.integers("kernel_sizes")}), {c.x()})};
}

Values upsample(MilCall& c) {
  const bool is_linear = c.type() == "upsample_bilinear";
  const bool align_corners = is_linear && c.flag("align_corners", true);
  check(!is_linear || c.flag("half_pixel_centers", !align_corners) != align_corners, "this sampling is not supported");
  return {c.b.build(
      Upsample{{c.integer("scale_factor_height", 1), c.integer("scale_factor_width", 1)}, is_linear, align_corners},
      {c.x()})};
}

/// Adds gamma and beta to a norm's operands, and builds it.
Values normalize(MilCall& c, const Op& op, Values operands, const Shape& shape) {
  const DType dtype = c.x().dtype();
  operands.push_back(c.has("gamma") ? c.value("gamma") : c.b.filled_constant(dtype, shape, 1));
  operands.push_back(c.has("beta") ? c.value("beta") : c.b.filled_constant(dtype, shape, 0));
  for (Value& operand : operands) operand = c.b.cast(operand, dtype);
  return {c.b.build(op, operands)};
}

Shape channels_of(Value x) { return {x.dim(wrap_axis(1, x.rank()))}; }

Values layer_norm(MilCall& c) {
  const Ints axes = axes_or_all(c);
  check(!axes.empty() && axes == axis_range(axes[0], c.x().rank()), "only the last axes can be normalized");
  const LayerNorm op{axes[0], c.number("epsilon", 1e-5)};
  return c.has("gamma") || c.has("beta") ? normalize(c, op, {c.x()}, c.x().shape().from(op.axis))
                                         : Values{c.b.build(op, {c.x()})};
}

Values branch(MilCall& c) {
  return c.b.if_else(
      c.value("pred"), [&] { return c.run_block(0, {}); }, [&] { return c.run_block(1, {}); });
}

Values loop(MilCall& c) {
  return c.b.while_loop(
      c.values("loop_vars"), [&](const Values& now) { return c.run_block(0, now).at(0); },
      [&](const Values& now) { return c.run_block(1, now); });
}

std::map<std::string, OpReader, std::less<>> make_readers() {
  std::map<std::string, OpReader, std::less<>> readers{
      {"identity", [](MilCall& c) { return Values{c.x()}; }},
      {"shape", [](MilCall& c) { return Values{c.b.sizes(c.x().shape(), DType::i32)}; }},
      {"fill", [](MilCall& c) { return Values{c.b.expand(c.value("value"), c.sizes("shape", kAnySize))}; }},
      {"range_1d", range},
      {"cast", cast},
      {"select", [](MilCall& c) { return Values{c.b.select(c.value("cond"), c.value("a"), c.value("b"))}; }},
      {"reshape", reshape},
      {"expand_dims", [](MilCall& c) { return Values{c.b.insert_axes(c.x(), c.integers("axes"))}; }},
      {"squeeze", [](MilCall& c) { return Values{c.b.squeeze(c.x(), wrap_axes(c.integers("axes"), c.x().rank()))}; }},
      {"transpose", transpose},
      {"tile", [](MilCall& c) { return Values{c.b.tile(c.x(), c.sizes("reps", kAnySize))}; }},
      {"slice_by_index", slice_by_index},
      {"slice_by_size", slice_by_size},
      {"reverse", [](MilCall& c) { return Values{c.b.flip(c.x(), axes_or_all(c))}; }},
      {"concat", concat},
      {"pad", pad},
      {"gather", gather<Gather>},
      {"gather_along_axis", gather<GatherAlong>},
      {"scatter_along_axis", scatter},
      {"non_zero", [](MilCall& c) { return Values{int32(c, c.b.nonzero(c.b.cast(c.x(), DType::boolean)))}; }},
      {"reduce_argmax", arg_extreme},
      {"reduce_argmin", arg_extreme},
      {"cumsum", cumsum},
      {"argsort", sort},
      {"topk", sort},
      {"matmul", matmul},
      {"linear", linear},
      {"conv", convolution<Conv>},
      {"conv_transpose", convolution<ConvTranspose>},
      {"max_pool", pool},
      {"avg_pool", pool},
      {"upsample_nearest_neighbor", upsample},
      {"upsample_bilinear", upsample},
      {"batch_norm",
       [](MilCall& c) {
         return normalize(c, BatchNorm{c.number("epsilon", 1e-5)}, {c.x(), c.value("mean"), c.value("variance")},
                          channels_of(c.x()));
       }},
      {"instance_norm",
       [](MilCall& c) { return normalize(c, InstanceNorm{c.number("epsilon", 1e-5)}, {c.x()}, channels_of(c.x())); }},
      {"layer_norm", layer_norm},
      {"softmax", [](MilCall& c) { return Values{c.b.build(Softmax{c.axis(-1, c.x().rank())}, {c.x()})}; }},
      {"cond", branch},
      {"while_loop", loop},
  };
  for (const UnaryName& entry : kUnaryNames) readers.emplace(entry.name, unary);
  for (const BinaryName& entry : kBinaryNames) readers.emplace(entry.name, binary);
  for (const std::string_view name : kActivationNames) readers.emplace(name, activation);
  for (const std::string_view name : enum_names<ReduceFn>()) readers.emplace(fmt::format("reduce_{}", name), reduce);
  return readers;
}

}  // namespace

const std::map<std::string, OpReader, std::less<>>& op_readers() {
  static const auto readers = make_readers();
  return readers;
}

}  // namespace transom::coreml
