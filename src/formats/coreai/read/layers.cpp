// Products, windows, resizing, reductions and ordering.

#include <algorithm>
#include <cmath>

#include "compose/resample.h"
#include "compose/scan.h"
#include "formats/coreai/read/call.h"
#include "import/computed_sizes.h"
#include "import/size_elements.h"
#include "tensor/cast.h"

namespace transom::coreai {
namespace {

/// A weight is stored as [out, in] and then transposed. As a flag of the product, that is never computed.
Value matmul(Call& c) {
  const Value x = c.value(0);
  const Value y = c.value(1);
  check(y.rank() >= 2, "needs matrices, got {}", y.type());
  Ints swapped = axis_range(0, y.rank());
  std::swap(swapped.back(), swapped[y.rank() - 2]);
  if (y.node().op != Transpose{swapped}) return c.b.build(MatMul{}, {x, y});
  return c.b.build(MatMul{.transpose_b = true}, {x, y.node().inputs[0]});
}

struct Padded {
  Value x;
  Ints before;
  Ints after;
};

/// An operand without the fixed padding of its spatial axes with `filler`, where it has such.
Padded without_padding(Value x, double filler) {
  check(x.rank() > 2, "cannot slide a window over {}", x.type());
  const auto* pad = x.produced_by<Pad>();
  if (pad == nullptr || pad->mode != PadMode::constant || pad->value != filler || pad->pads(0) || pad->pads(1) ||
      !pad->before.is_constant() || !pad->after.is_constant())
    return {x, Ints(x.rank() - 2, 0), Ints(x.rank() - 2, 0)};
  return {x.node().inputs[0], pad->before.from(2).values(), pad->after.from(2).values()};
}

Value conv(Call& c) {
  const auto [x, before, after] = without_padding(c.value(), 0);
  return c.b.build(Conv{c.integers(2), c.integers(3), before, after, c.integer(4)}, {x, c.value(1)});
}

Value conv_transpose(Call& c) {
  const Ints before = c.integers(3);
  Ints after = c.integers(5);
  check(after.size() == before.size(), "its two paddings differ in length");
  std::ranges::transform(before, after, after.begin(), std::minus());
  return c.b.build(ConvTranspose{c.integers(2), c.integers(4), before, after, c.integer(6)}, {c.value(0), c.value(1)});
}

Value max_pool(Call& c) {
  auto [x, before, after] = without_padding(c.value(), -std::numeric_limits<double>::infinity());
  const Ints strides = c.integers(2);
  const bool rounds_up = c.integer(4) != 0;
  for (size_t i = 0; rounds_up && i < std::min(strides.size(), after.size()); ++i) after[i] += strides[i] - 1;
  return c.b.build(Pool{PoolFn::max, c.integers(1), strides, c.integers(3), before, after}, {x});
}

Value sum_pool(Call& c) {
  const auto [x, before, after] = without_padding(c.value(), 0);
  const Ints kernel = c.integers(1);
  const Pool average{PoolFn::average, kernel, c.integers(2), c.integers(3), before, after};
  return c.b.mul(c.b.build(average, {x}), element_count(kernel));
}

/// How an axis of `from` pixels becomes one of `to`.
struct AxisMap {
  Dim from;
  Dim to;
  Value scale;
  Value offset;

  /// Whether `x` is `numerator / denominator`, up to its rounding.
  static bool is_ratio(Value x, const Dim& numerator, const Dim& denominator) {
    constexpr double kRounding = 0x1p-22;
    if (const std::optional<double> number = scalar_of(x)) {
      if (!numerator.is_constant() || !denominator.is_constant())
        return std::abs(*number) < 0x1p20 && *number == std::floor(*number) &&
               numerator == denominator * static_cast<int64_t>(*number);
      const double ratio = static_cast<double>(numerator.value()) / static_cast<double>(denominator.value());
      return std::abs(*number - ratio) <= kRounding * std::max(std::abs(ratio), 1.0);
    }
    const std::optional<SizeValues> known = follow_elements(x);
    return known && known->front().numerator * denominator == known->front().denominator * numerator;
  }

  bool aligns_centres() const { return is_ratio(scale, to, from) && is_ratio(offset, 0, 1); }
  bool aligns_corners() const {
    return is_ratio(scale, to - 1, from - 1) && is_ratio(offset, from - to, (from - 1) * 2);
  }
  bool keeps() const { return to == from && aligns_centres(); }
  bool repeats_pixels() const { return aligns_centres() && exact_quotient(to, from).value_or(0).constant() > 0; }
};

Value interpolate(Call& c) {
  using namespace compose;
  Value x = c.value();
  const Shape sizes = c.sizes(1, kAnySize);
  check(sizes.rank() == x.rank(), "it has {} sizes for {}", sizes.size(), x.type());
  std::vector<AxisMap> maps;
  std::vector<ResizedAxis> changed;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const AxisMap map{x.dim(axis), sizes[axis], c.b.pick(c.value(2), 0, axis), c.b.pick(c.value(3), 0, axis)};
    if (map.keeps()) continue;
    maps.push_back(map);
    changed.push_back({axis, sizes[axis]});
  }
  const bool is_linear = c.mode() == "linear";
  Resampling how{.kernel = is_linear ? ResizeKernel::linear : ResizeKernel::nearest, .rounding = Rounding::half_up};
  if (std::ranges::all_of(maps, is_linear ? &AxisMap::aligns_centres : &AxisMap::repeats_pixels))
    return resize(c.b, x, changed, how);
  if (is_linear && std::ranges::all_of(maps, &AxisMap::aligns_corners))
    return resize(c.b, x, changed, {.alignment = Alignment::corners});
  for (size_t i = 0; i < maps.size(); ++i) {
    const auto wide = [&](Value number) { return c.b.cast(number, position_dtype(x.dtype())); };
    const Value centres = c.b.add(wide(c.b.iota(maps[i].to)), 0.5);
    const Value at = c.b.sub(c.b.div(c.b.sub(centres, wide(maps[i].offset)), wide(maps[i].scale)), 0.5);
    x = resample_axis(c.b, x, changed[i].axis, is_linear ? at : c.b.unary(UnaryFn::round, at), how);
  }
  return x;
}

template <ReduceFn kFn>
Value reduce_with(Call& c) {
  return c.b.reduce(kFn, c.value(), wrap_axes(c.integers(1), c.value().rank()));
}

/// The one op of a region that combines its two arguments, and whether it takes them in their order.
std::pair<std::string_view, bool> combination(const Operation& op) {
  const bool is_simple =
      op.regions.size() == 1 && op.regions[0].operations.size() == 2 && op.regions[0].arguments.size() == 2;
  check(is_simple, "only a region of one op is supported");
  const Block& body = op.regions[0];
  const Operation& inner = body.operations[0];
  check(std::ranges::is_permutation(inner.operands, body.arguments) && body.operations[1].operands == inner.results,
        "its region does not combine its arguments");
  const std::string_view name = inner.name;
  return {name.starts_with("broadcasting_") ? name.substr(name.find('_') + 1) : name, inner.operands == body.arguments};
}

Value reduce(Call& c) {
  struct Row {
    std::string_view name;
    ReduceFn whole;
    BinaryFn pair;
  };
  constexpr Row kOfNumbers[] = {{"add", ReduceFn::sum, BinaryFn::add},
                                {"mul", ReduceFn::prod, BinaryFn::mul},
                                {"maximum", ReduceFn::max, BinaryFn::max},
                                {"minimum", ReduceFn::min, BinaryFn::min}};
  constexpr Row kOfBools[] = {{"bitwise_or", ReduceFn::max, BinaryFn::bit_or},
                              {"logical_or", ReduceFn::max, BinaryFn::bit_or},
                              {"bitwise_and", ReduceFn::min, BinaryFn::bit_and},
                              {"logical_and", ReduceFn::min, BinaryFn::bit_and}};
  const Value x = c.value();
  const std::span<const Row> rows = x.dtype() == DType::boolean ? kOfBools : kOfNumbers;
  const auto row = std::ranges::find(rows, combination(c.op).first, &Row::name);
  check(row != rows.end(), "reducing {} with {} is not supported", x.dtype(), combination(c.op).first);
  return c.b.binary(row->pair, c.b.reduce(row->whole, x, wrap_axes(c.integers(1), x.rank())), c.value(2));
}

/// The region says whether its second argument beats the best so far.
Value reduce_index(Call& c) {
  const auto [name, is_in_order] = combination(c.op);
  check(name == "greater" && c.integer(3) == 0, "only the position of the greatest or least element is supported");
  const Value x = c.b.binary(is_in_order ? BinaryFn::min : BinaryFn::max, c.value(), c.value(2));
  return c.b.build(ArgExtreme{c.axis(1, x.rank()), !is_in_order}, {x});
}

Value scan(Call& c) {
  const int64_t axis = c.axis(1, c.value().rank());
  const auto turned = [&](Value x) { return c.integer(2) != 0 ? c.b.flip(x, {axis}) : x; };
  const Value x = turned(c.value());
  if (c.mode() == "sum") return turned(c.b.build(CumSum{axis}, {x}));
  if (c.mode() == "product") return turned(compose::cumulative_product(c.b, x, axis));
  return turned(compose::cumulative_extreme(c.b, x, axis, c.mode() == "max")[0]);
}

Value argsort(Call& c) {
  const Value x = c.value();
  const int64_t axis = c.axis(1, x.rank());
  c.integer(3);  // A stable order is right whether or not it is asked for.
  return c.b.build(ArgSort{axis, c.integer(2) != 0, x.dim(axis)}, {x});
}

constexpr OpReader kReaders[] = {
    {"batch_matmul broadcasting_batch_matmul", matmul},
    {"conv2d conv3d", conv},
    {"conv_transpose2d conv_transpose3d", conv_transpose},
    {"max_pool_2d max_pool_3d", max_pool},
    {"sum_pool_2d sum_pool_3d", sum_pool},
    {"interpolate", interpolate},
    {"softmax", [](Call& c) { return c.b.build(Softmax{c.axis(1, c.value().rank())}, {c.value()}); }},
    {"reduce_sum", reduce_with<ReduceFn::sum>},
    {"reduce_mean", reduce_with<ReduceFn::mean>},
    {"reduce_product", reduce_with<ReduceFn::prod>},
    {"reduce_max any", reduce_with<ReduceFn::max>},
    {"reduce_min all", reduce_with<ReduceFn::min>},
    {"reduce", reduce},
    {"reduce_index", reduce_index},
    {"argmax",
     [](Call& c) {
       return c.b.build(ArgExtreme{c.axis(1, c.value().rank()), true}, {c.value()});
     }},
    {"scan", scan},
    {"argsort", argsort},
    {"sort",
     [](Call& c) {
       return c.b.build(GatherAlong{c.axis(1, c.value().rank())}, {c.value(), argsort(c)});
     }},
};

}  // namespace

OpFamily layer_ops() { return kReaders; }

}  // namespace transom::coreai
