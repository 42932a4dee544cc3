// Interval analysis. One sweep in dependency order gives each value a bound from those of its operands, and from the
// ranges of the sizes that it sums over.
//
// Intervals forget how two operands are related, so the few relations that models rely on are matched by name: a
// square, a shift by the maximum, a division by the norm or the larger part, and a product with the weights of a
// softmax.

#include "transforms/bounds.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numbers>

#include "ir/ops/ops.h"
#include "simd/extremes.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "tensor/half.h"

namespace transom {
namespace {

constexpr double kInfinity = Interval::kInfinity;
constexpr Interval kUnit{0, 1};
constexpr Interval kNonnegative{0, kInfinity};
/// Stands for the top of a range that has none.
constexpr double kLargestSize = 0x1p31;

Interval scan(const Tensor& tensor) {
  if (is_complex(tensor.dtype())) return {};
  Interval range{kInfinity, -kInfinity};
  if (is_float(tensor.dtype()) && tensor.dtype() != DType::f64) {
    std::mutex mutex;
    for_each_piece(deferred_cast(tensor, DType::f32), [&](const Tensor& piece) {
      const auto [lowest, highest] = kernels::simd::finite_range(piece.data<float>(), piece.size());
      const std::lock_guard lock(mutex);
      range = hull(range, {lowest, highest});
    });
  } else {
    for (const double number : to_doubles(tensor))
      range = std::isfinite(number) ? hull(range, Interval::of(number)) : range;
  }
  return range.lowest <= range.highest ? range : Interval::of(0);
}

Interval range_of(DType dtype) {
  if (dtype == DType::boolean) return kUnit;
  if (!is_integer(dtype) || byte_width(dtype) == 8) return {};
  return {static_cast<double>(integer_limits(dtype).lowest), static_cast<double>(integer_limits(dtype).highest)};
}

Value operand(Value x, size_t index = 0) { return x.node().inputs[index]; }

/// Looks through the ops that keep the elements of their operand, though not its shape.
Value through_reshapes(Value x) {
  while (x.produced_by<Reshape>() != nullptr || x.produced_by<Expand>() != nullptr) x = operand(x);
  return x;
}

bool subtracts_own_maximum(const Node& node) {
  const Value peak = node.inputs[1];
  const auto* reduce = peak.produced_by<Reduce>();
  return reduce != nullptr && reduce->fn == ReduceFn::max && operand(peak) == node.inputs[0];
}

/// The magnitude of a complex number divides both its parts by the larger, or by 1 in place of a zero.
bool divides_by_larger_part(const Node& node) {
  const Value divisor = node.inputs[1];
  if (divisor.produced_by<Select>() == nullptr || scalar_of(operand(divisor, 2)) != 1) return false;
  const Node& larger = operand(divisor, 1).node();
  const auto is_own_size = [&](Value x) { return x.node().op == Unary{UnaryFn::abs} && operand(x) == node.inputs[0]; };
  return larger.location == node.location && larger.op == Binary{BinaryFn::max} &&
         std::ranges::any_of(larger.inputs, is_own_size);
}

/// Whether the rows of `x` are not negative and sum to one, or to zero where they were masked.
bool is_distribution(Value x) {
  while (x.produced_by<Softmax>() == nullptr) {
    const bool keeps_rows =
        x.produced_by<Reshape>() != nullptr && operand(x).rank() > 0 && x.rank() > 0 && operand(x).dim(-1) == x.dim(-1);
    const bool clears_rows = x.produced_by<Select>() != nullptr && scalar_of(through_reshapes(operand(x, 1))) == 0;
    if (!keeps_rows && !clears_rows && x.produced_by<Cast>() == nullptr) return false;
    x = x.node().inputs.back();
  }
  return x.produced_by<Softmax>()->axis == x.rank() - 1;
}

/// For a function that rises on its domain.
Interval rising(double (*function)(double), const Interval& x, const Interval& domain = {}) {
  const Interval inside = clamped(x, domain);
  return {function(inside.lowest), function(inside.highest)};
}

Interval bound_of(UnaryFn fn, const Interval& x) {
  using enum UnaryFn;
  switch (fn) {
    case neg: return -x;
    case abs: return transom::abs(x);
    case floor:
    case ceil:
    case round: return {std::floor(x.lowest), std::ceil(x.highest)};
    case sqrt: return rising(std::sqrt, x, kNonnegative);
    case rsqrt: return Interval::of(1) / rising(std::sqrt, x, kNonnegative);
    // The operand may be -inf, which its interval leaves out.
    case exp: return {0, std::exp(x.highest)};
    case expm1: return {-1, std::expm1(x.highest)};
    case log: return rising(std::log, x, {std::numeric_limits<float>::denorm_min(), kInfinity});
    case log1p: return rising(std::log1p, x, {std::numeric_limits<float>::epsilon() / 2 - 1, kInfinity});
    case sign:
    case sin:
    case cos: return Interval::within(1);
    case asin:
    case acos:
    case atan: return Interval::within(std::numbers::pi);
    case sinh: return rising(std::sinh, x);
    case cosh: return {1, std::cosh(x.magnitude())};
    case tanh: return rising(std::tanh, x);
    case asinh: return rising(std::asinh, x);
    case acosh: return rising(std::acosh, x, {1, kInfinity});
    case atanh: return rising(std::atanh, x, Interval::within(1 - std::numeric_limits<float>::epsilon() / 2));
    case erf: return rising(std::erf, x);
    case relu: return max(x, Interval::of(0));
    case gelu:
    case gelu_tanh:
    case silu: return {x.lowest < 0 ? -0.28 : 0, std::max(x.highest, 0.0)};
    case softplus: return {0, std::max(x.highest, 0.0) + std::numbers::ln2};
    case sigmoid:
    case logical_not:
    case is_nan: return kUnit;
    case tan:
    case real:
    case imag:
    case conj: break;
  }
  return {};
}

/// The bound of one node's results.
class Transfer {
 public:
  Transfer(const Node& node, const Bounds& bounds, const Premises& premises, ConstantRanges& constants)
      : node_(node), bounds_(bounds), premises_(premises), constants_(constants) {}

  Interval of_result(int index) const {
    if (node_.op.as<If>() != nullptr)
      return hull(bounds_[node_.regions[0]->results[index]], bounds_[node_.regions[1]->results[index]]);
    if (const auto* recurrent = node_.op.as<Recurrent>()) return of_state(*recurrent, index);
    if (only_moves_data(node_.op)) return of_moved();
    return of_any<Constant, Sizes, Iota, Item, Random, Cast, Unary, Binary, Activation, ScatterAlong, NonZero, Reduce,
                  ArgExtreme, CumSum, ArgSort, MatMul, Linear, Conv, ConvTranspose, Attention, Pool, Upsample,
                  ResizeLinear, GridSample, BatchNorm, LayerNorm, InstanceNorm, RmsNorm, VectorNorm, Softmax,
                  FakeQuantize, FakeQuantizeDynamic>();
  }

 private:
  template <class... Ops>
  Interval of_any() const {
    Interval bound;
    ((node_.op.as<Ops>() != nullptr ? static_cast<void>(bound = of(*node_.op.as<Ops>())) : void()), ...);
    return bound;
  }

  const Interval& in(size_t index) const { return bounds_[node_.inputs[index]]; }
  const Shape& shape(size_t index = 0) const { return node_.inputs[index].shape(); }

  Interval values_of(const Dim& size) const {
    const Range range = size.range();
    const Interval whole = clamped({static_cast<double>(range.lowest), static_cast<double>(range.highest)},
                                   Interval::within(range.is_bounded() ? kInfinity : kLargestSize));
    const std::optional<int64_t> greatest = premises_.greatest_sizes.find(size);
    return greatest ? hull(Interval::of(whole.lowest), Interval::of(static_cast<double>(*greatest))) : whole;
  }
  Interval count_along(const Ints& axes) const {
    Interval count = Interval::of(1);
    for (const int64_t axis : axes) count = count * values_of(shape()[axis]);
    return count;
  }
  Interval positions_on(const Dim& size) const { return {0, std::max(values_of(size).highest - 1, 0.0)}; }

  Interval of_moved() const {
    std::optional<Interval> all;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (is_data_operand(node_.op, i)) all = hull(all.value_or(in(i)), in(i));
    }
    const auto* pad = node_.op.as<Pad>();
    const bool fills = pad != nullptr && pad->mode == PadMode::constant && std::isfinite(pad->value);
    return fills ? hull(*all, Interval::of(pad->value)) : *all;
  }

  Interval of_state(const Recurrent& op, int index) const {
    if (op.cell == Cell::relu) return kNonnegative;
    const bool is_cell_state = index == 2;
    return is_cell_state ? in(6) + Interval::within(values_of(shape()[0]).highest) : hull(Interval::within(1), in(5));
  }

  /// A sum of `count` products of the first two operands, and the bias if there is one.
  Interval of_product(const Dim& count) const {
    const Interval sum = in(0) * in(1) * Interval{0, values_of(count).highest};
    return node_.inputs.size() == 3 ? sum + in(2) : sum;
  }

  /// No element of a vector whose mean square is 1 exceeds the root of its length.
  Interval of_standardized(const Dim& count) const {
    const Interval standard = Interval::within(std::sqrt(values_of(count).highest));
    return node_.inputs.size() == 3 ? standard * in(1) + in(2) : standard;
  }

  Interval of(const Constant& op) const { return constants_(op.value); }
  Interval of(const Sizes& op) const {
    Interval all = op.values.empty() ? Interval::of(0) : values_of(op.values[0]);
    for (const Dim& size : op.values) all = hull(all, values_of(size));
    return all;
  }
  Interval of(const Iota& op) const { return positions_on(op.length); }
  /// A normal number beyond 8 comes once in 10^15.
  static Interval of(const Random& op) {
    return op.distribution == Distribution::normal ? Interval::within(8) : Interval{0, 1};
  }
  Interval of(const Item& /*op*/) const { return in(0); }
  Interval of(const Cast& op) const {
    return is_inexact(op.dtype) ? in(0) : op.dtype == DType::boolean ? kUnit : bound_of(UnaryFn::round, in(0));
  }
  Interval of(const Unary& op) const { return bound_of(op.fn, in(0)); }

  Interval of(const Binary& op) const {
    using enum BinaryFn;
    switch (op.fn) {
      case add: return in(0) + in(1);
      case sub: return subtracts_own_maximum(node_) ? Interval{(in(0) - in(1)).lowest, 0} : in(0) - in(1);
      case mul: return node_.inputs[0] == node_.inputs[1] ? abs(in(0)) * abs(in(0)) : in(0) * in(1);
      case div:
        if (divides_by_larger_part(node_)) return Interval::within(1);
        return divides_by_own_norm(node_) ? of_standardized(shape().product()) : in(0) / in(1);
      case floor_div: return clamped(bound_of(UnaryFn::round, in(0) / in(1)), Interval::within(in(0).magnitude()));
      case mod: return hull(in(1), Interval::of(0));
      case fmod: return clamped(hull(in(0), Interval::of(0)), Interval::within(in(1).magnitude()));
      case pow: return transom::pow(in(0), in(1));
      case min: return beside_infinity().value_or(transom::min(in(0), in(1)));
      case max: return beside_infinity().value_or(transom::max(in(0), in(1)));
      case atan2: return Interval::within(std::numbers::pi);
      case bit_and:
        if (in(0).lowest >= 0 || in(1).lowest >= 0) return {0, in(in(1).lowest >= 0 ? 1 : 0).highest};
        [[fallthrough]];
      case bit_or:
      case bit_xor: return Interval::within(2 * hull(in(0), in(1)).magnitude());
      default: return {};
    }
  }
  /// The bound of one operand, if the other is an infinity.
  std::optional<Interval> beside_infinity() const {
    for (size_t i = 0; i < 2; ++i) {
      if (std::isinf(scalar_of(node_.inputs[i]).value_or(0))) return in(1 - i);
    }
    return std::nullopt;
  }

  Interval of(const Activation& op) const {
    const Interval positive = max(in(0), Interval::of(0));
    switch (op.fn) {
      case ActivationFn::clamp: return clamped(in(0), {op.alpha, op.beta});
      case ActivationFn::leaky_relu: return hull(positive, min(in(0), Interval::of(0)) * Interval::of(op.alpha));
      case ActivationFn::elu: return hull(positive, Interval::of(-op.alpha));
      case ActivationFn::hard_sigmoid: break;
    }
    return kUnit;
  }

  Interval of(const ScatterAlong& op) const {
    if (op.mode == ScatterMode::mul) return {};
    if (op.mode != ScatterMode::add) return hull(in(0), in(2));
    return in(0) + in(2) * Interval{0, values_of(shape(2)[op.axis]).highest};
  }
  Interval of(const NonZero& /*op*/) const {
    Interval all = Interval::of(0);
    for (const Dim& size : shape()) all = hull(all, positions_on(size));
    return all;
  }
  Interval of(const Reduce& op) const {
    if (op.fn == ReduceFn::prod) return pow(hull(in(0), Interval::of(0)), hull(count_along(op.axes), kUnit));
    return op.fn == ReduceFn::sum ? in(0) * count_along(op.axes) : in(0);
  }
  Interval of(const CumSum& op) const { return in(0) * hull(count_along({op.axis}), Interval::of(1)); }
  Interval of(const ArgExtreme& op) const { return positions_on(shape()[op.axis]); }
  Interval of(const ArgSort& op) const { return positions_on(shape()[op.axis]); }

  Interval of(const MatMul& op) const {
    if (!op.transpose_a && is_distribution(node_.inputs[0])) return hull(in(1), Interval::of(0));
    return of_product(node_.inputs[0].dim(op.transpose_a ? -2 : -1));
  }
  Interval of(const Linear& /*op*/) const { return of_product(shape().back()); }
  Interval of(const Conv& /*op*/) const { return of_product(shape(1).from(1).product()); }
  Interval of(const ConvTranspose& op) const { return of_product(floor_div(shape(1).without(1).product(), op.groups)); }
  Interval of(const Attention& /*op*/) const { return in(2); }

  Interval of(const Pool& op) const { return op.fn == PoolFn::average ? hull(in(0), Interval::of(0)) : in(0); }
  Interval of(const Upsample& /*op*/) const { return in(0); }
  Interval of(const ResizeLinear& /*op*/) const { return in(0); }
  Interval of(const GridSample& op) const {
    // A cubic kernel overshoots.
    return op.filter == Filter::cubic ? Interval::within(3 * in(0).magnitude()) : hull(in(0), Interval::of(0));
  }

  Interval of(const BatchNorm& op) const {
    return (in(0) - in(1)) * bound_of(UnaryFn::rsqrt, in(2) + Interval::of(op.epsilon)) * in(3) + in(4);
  }
  Interval of(const LayerNorm& op) const { return of_standardized(shape().from(op.axis).product()); }
  Interval of(const InstanceNorm& /*op*/) const { return of_standardized(shape().from(2).product()); }
  Interval of(const RmsNorm& op) const { return Interval::within(std::sqrt(count_along(op.axes).highest)); }
  Interval of(const VectorNorm& op) const {
    const Interval count = op.averages ? Interval::of(1) : count_along(op.axes);
    return bound_of(UnaryFn::sqrt, abs(in(0)) * abs(in(0)) * count + Interval::of(op.epsilon));
  }
  Interval of(const FakeQuantize& op) const {
    return clamped(in(0) + Interval::within(op.scale / 2), {op.lowest(), op.highest()});
  }
  Interval of(const FakeQuantizeDynamic& op) const {
    return in(0) + Interval::within(2 * in(0).magnitude() / static_cast<double>(op.levels));
  }
  static Interval of(const Softmax& /*op*/) { return kUnit; }

  const Node& node_;
  const Bounds& bounds_;
  const Premises& premises_;
  ConstantRanges& constants_;
};

}  // namespace

Interval ConstantRanges::operator()(const Tensor& tensor) {
  if (reads_ == Reads::integers && is_inexact(tensor.dtype())) return {};
  const auto [entry, is_new] = known_.try_emplace({identity_of(tensor), tensor.size(), tensor.dtype()});
  if (is_new) entry->second = {tensor, scan(tensor)};
  return entry->second.second;
}

// A loop's parameters keep the interval that they start with, which holds anything.
Bounds::Bounds(const Graph& graph, const Premises& premises, ConstantRanges& constants)
    : intervals_(graph.value_count()) {
  const auto record = [&](Value value, Interval bound) {
    // A narrow integer wraps around.
    const Interval possible = range_of(value.dtype());
    if (bound.lowest < possible.lowest || bound.highest > possible.highest) bound = possible;
    intervals_[value.id()] = premises.refine ? premises.refine(value, bound) : bound;
  };
  for (size_t i = 0; i < graph.inputs().size(); ++i) record(graph.inputs()[i], premises.inputs[i]);
  for_each_node(graph.body(), [&](const Node& node) {
    const Transfer transfer(node, *this, premises, constants);
    for (int i = 0; i < std::ssize(node.types); ++i) record(node.result(i), transfer.of_result(i));
  });
}

bool divides_by_own_norm(const Node& node) {
  if (node.op != Binary{BinaryFn::div}) return false;
  Value divisor = through_reshapes(node.inputs[1]);
  const auto* clamp = divisor.produced_by<Activation>();
  const bool is_raised = divisor.node().op == Binary{BinaryFn::max} || divisor.node().op == Binary{BinaryFn::add};
  if ((is_raised && scalar_of(operand(divisor, 1)) >= 0) ||
      (clamp != nullptr && clamp->fn == ActivationFn::clamp && clamp->beta > Half::kMax))
    divisor = through_reshapes(operand(divisor));
  return divisor.produced_by<VectorNorm>() != nullptr && operand(divisor) == node.inputs[0];
}

}  // namespace transom
