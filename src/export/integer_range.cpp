// Interval analysis finds the int64 ops whose results may not fit the target. Each is dealt with in the first of these
// ways that applies:
//
// 1. If only a remainder of it is needed, as in a hash, it is computed modulo the divisor from the start.
// 2. If a constant factor makes it overflow on inputs as small as token ids, the model is refused.
// 3. It is also computed in floats, and a guard makes the model fail on the inputs for which it does overflow.

#include "export/integer_range.h"

#include <algorithm>
#include <bit>
#include <map>

#include "compose/integers.h"
#include "tensor/cast.h"
#include "transforms/bounds.h"
#include "transforms/patterns.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom {
namespace {

using namespace patterns;

/// The size of the largest vocabularies.
constexpr double kLargestId = 1 << 18;
constexpr double kLargestInt32 = 0x1p31 - 1;
/// A sum with no more than this share of the range, such as an offset of 1, is taken to fit.
constexpr double kNegligibleShare = 0x1p-11;

bool is_sum_or_difference(const Op& op) { return op == Binary{BinaryFn::add} || op == Binary{BinaryFn::sub}; }

bool sums_along_axes(const Op& op) {
  return op.as<CumSum>() != nullptr || (op.as<Reduce>() != nullptr && op.as<Reduce>()->fn == ReduceFn::sum);
}

bool can_grow(const Op& op) {
  return is_sum_or_difference(op) || sums_along_axes(op) || op == Binary{BinaryFn::mul} ||
         op == Binary{BinaryFn::pow} || op.as<MatMul>() != nullptr || op.as<Linear>() != nullptr ||
         (op.as<Reduce>() != nullptr && op.as<Reduce>()->fn == ReduceFn::prod);
}

/// Bounds for integer inputs up to `magnitude`. An integer made from a float, or carried by a loop, is taken to be an
/// index of no consequence: nothing is known of it, and verification sees what it becomes.
Bounds bounds_for(const Graph& graph, double magnitude, double cap, ConstantRanges& constants) {
  const auto refine = [&](Value value, const Interval& bound) {
    if (!is_integer(value.dtype())) return bound;
    const Node& node = value.node();
    const bool is_opaque = node.op.as<While>() != nullptr || std::isinf(bound.magnitude());
    const bool is_rounded = node.op.as<Cast>() != nullptr && is_float(node.inputs[0].dtype());
    if (is_rounded || (is_opaque && !can_grow(node.op))) return Interval::within(1);
    return constant_of(value) != nullptr ? bound : clamped(bound, Interval::within(cap));
  };
  Premises premises{.refine = refine};
  for (const Value input : graph.inputs())
    premises.inputs.push_back(is_integer(input.dtype()) ? Interval::within(magnitude) : Interval());
  return {graph, premises, constants};
}

/// Computes remainders of values that do not fit.
class Residues {
 public:
  Residues(const Graph& graph, int64_t largest, ConstantRanges& constants)
      : largest_(largest),
        bounds_(bounds_for(graph, static_cast<double>(largest), Interval::kInfinity, constants)),
        for_ids_(bounds_for(graph, kLargestId, Interval::kInfinity, constants)),
        copies_(graph.value_count()) {}

  std::optional<Values> operator()(Builder& b, const Node& old, const Values& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) copies_[old.inputs[i].id()] = inputs[i];
    const std::optional<int64_t> modulus = modulus_of(old);
    if (!modulus || !overflows(old.inputs[0])) return std::nullopt;
    // Where int64 itself wraps around, only the low bits keep their meaning.
    if (for_ids_[old.inputs[0]].magnitude() >= 0x1p63 && !std::has_single_bit(static_cast<uint64_t>(*modulus)))
      return std::nullopt;
    known_.clear();
    const Value rest = residue(b, old.inputs[0], *modulus);
    return rest ? std::optional(Values{b.expand(rest, old.types[0].shape)}) : std::nullopt;
  }

 private:
  static constexpr int kDeepest = 200;

  std::optional<int64_t> modulus_of(const Node& node) const {
    const bool masks = node.op == Binary{BinaryFn::bit_and};
    if ((!masks && node.op != Binary{BinaryFn::mod}) || node.types[0].dtype != DType::i64) return std::nullopt;
    const double number = scalar_of(node.inputs[1]).value_or(0) + (masks ? 1 : 0);
    if (number < 2 || 2 * number > static_cast<double>(largest_)) return std::nullopt;
    const auto modulus = static_cast<int64_t>(number);
    return !masks || std::has_single_bit(static_cast<uint64_t>(modulus)) ? std::optional(modulus) : std::nullopt;
  }

  bool overflows(Value x) const { return bounds_[x].magnitude() > static_cast<double>(largest_); }

  /// Absent if there is no exact way to it.
  Value residue(Builder& b, Value x, int64_t modulus, int depth = 0) {
    if (!overflows(x) || constant_of(x) != nullptr) return b.mod(copies_[x.id()], modulus);
    if (const auto found = known_.find(x.id()); found != known_.end()) return found->second;
    const Node& node = x.node();
    if (depth == kDeepest || !commutes_with_remainder(node, modulus)) return {};
    Values operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      operands.push_back(is_data_operand(node.op, i) ? residue(b, input, modulus, depth + 1) : copies_[input.id()]);
      if (!operands.back()) return known_[x.id()] = {};
    }
    return known_[x.id()] = node.op == Binary{BinaryFn::mul}
                                ? compose::multiply_modulo(b, operands[0], operands[1], modulus, largest_)
                                : b.mod(b.build(node.op, operands), modulus);
  }

  bool commutes_with_remainder(const Node& node, int64_t modulus) const {
    const Op& op = node.op;
    if (sums_along_axes(op)) {
      const Ints axes = op.as<Reduce>() != nullptr ? op.as<Reduce>()->axes : Ints{op.as<CumSum>()->axis};
      Dim count = 1;
      for (const int64_t axis : axes) count = count * node.inputs[0].dim(axis);
      return count.range().highest <= largest_ / modulus;
    }
    const bool is_bitwise =
        op == Binary{BinaryFn::bit_xor} || op == Binary{BinaryFn::bit_or} || op == Binary{BinaryFn::bit_and};
    if (is_bitwise) return std::has_single_bit(static_cast<uint64_t>(modulus));
    return is_sum_or_difference(op) || op == Binary{BinaryFn::mul} || op == Unary{UnaryFn::neg} || only_moves_data(op);
  }

  int64_t largest_;
  Bounds bounds_;
  Bounds for_ids_;
  Values copies_;
  std::map<size_t, Value> known_;
};

/// For each value, whether it is used as more than an index. An index that overflows is out of range in the source too.
std::vector<bool> find_escaping(const Graph& graph) {
  std::vector<bool> escapes(graph.value_count());
  for (const Value output : graph.outputs()) escapes[output.id()] = true;
  const std::vector<const Node*> nodes = all_nodes(graph);
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Node& node = **next;
    for (const Region* region : node.regions) {
      for (const Value result : region->results) escapes[result.id()] = true;
    }
    // Negative indices are found by a comparison with zero.
    const bool wraps_index = node.op == Binary{BinaryFn::less} && scalar_of(node.inputs[1]) == 0;
    const bool passes_on = only_moves_data(node.op) || can_grow(node.op) || wraps_index;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_index = !is_data_operand(node.op, i) && is_integer(node.inputs[i].dtype());
      if (!is_index && (!passes_on || escapes[node.result().id()])) escapes[node.inputs[i].id()] = true;
    }
  }
  return escapes;
}

class OverflowChecks {
 public:
  OverflowChecks(const Graph& graph, int64_t largest, ConstantRanges& constants)
      : largest_(static_cast<double>(largest)),
        // Every operand fits, since it was checked in its turn. So a bound just beyond the limit marks an overflow.
        bounds_(bounds_for(graph, largest_, largest_ + 2, constants)),
        for_ones_(bounds_for(graph, 1, Interval::kInfinity, constants)),
        for_ids_(bounds_for(graph, kLargestId, Interval::kInfinity, constants)),
        escapes_(find_escaping(graph)) {}

  std::optional<Values> operator()(Builder& b, const Node& old, const Values& inputs) const {
    if (!may_overflow(old)) return std::nullopt;
    if (overflows_on_ids(old)) {
      fail(
          "its result can reach {:.2g} for inputs as small as token ids, and this format's integers have 32 bits; take "
          "a "
          "remainder by at most 2^29 after the product, compute it in floats, or convert to ONNX",
          for_ids_[old.result()].magnitude());
    }
    Values floats;
    for (const Value input : inputs) floats.push_back(b.cast(input, DType::f32));
    const Value fits = b.less(b.abs(b.build(old.op, floats)), largest_ * (1 - 0x1p-20));
    const Value misfits = b.cast(b.logical_not(b.flatten(fits)), DType::i32);
    // A failing guard is reported by where its number comes from.
    Location place = old.location ? *old.location : Location{.op = old.op.name()};
    place.op = "counting the integers that overflow in " + place.op;
    b.set_location(std::make_shared<const Location>(std::move(place)));
    const Dim count = b.to_sizes(b.reduce(ReduceFn::sum, misfits, {0}), {0, Range::kUnbounded})[0];
    b.require(equal(count, 0), "integers fit the target");
    b.set_location(old.location);
    return std::nullopt;
  }

 private:
  bool may_overflow(const Node& node) const {
    if (node.types[0].dtype != DType::i64 || !can_grow(node.op) || !escapes_[node.result().id()]) return false;
    const auto magnitude = [&](Value x) { return bounds_[x].magnitude(); };
    const auto is_negligible = [&](Value x) { return magnitude(x) <= largest_ * kNegligibleShare; };
    const auto is_unit = [&](Value x) { return magnitude(x) <= 1; };
    if (is_sum_or_difference(node.op) && std::ranges::any_of(node.inputs, is_negligible)) return false;
    if (node.op == Binary{BinaryFn::mul} && std::ranges::any_of(node.inputs, is_unit)) return false;
    // The writer refuses a constant that does not fit, and says so.
    const auto is_oversized = [&](Value x) { return constant_of(x) != nullptr && magnitude(x) > largest_; };
    return magnitude(node.result()) > largest_ && std::ranges::none_of(node.inputs, is_oversized);
  }

  bool overflows_on_ids(const Node& node) const {
    const double reach = for_ids_[node.result()].magnitude();
    const double growth = reach / for_ones_[node.result()].magnitude();
    return node.op == Binary{BinaryFn::mul} && reach > kLargestInt32 && growth > 1 && growth <= kLargestId &&
           std::ranges::any_of(node.inputs, constant_of);
  }

  double largest_;
  Bounds bounds_;
  Bounds for_ones_;
  Bounds for_ids_;
  std::vector<bool> escapes_;
};

}  // namespace

bool fits_int32(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype != DType::i64 && dtype != DType::u32 && dtype != DType::u64) return true;
  const IntegerLimits limits{is_unsigned(dtype) ? 0 : integer_limits(DType::i32).lowest,
                             integer_limits(DType::i32).highest};
  return std::ranges::all_of(to_ints(tensor), [&](int64_t x) { return limits.contains(x); });
}

std::optional<Graph> keep_integers_in_range(const Graph& graph, int64_t largest) {
  if (!any_node(graph, [](const Node& node) { return can_grow(node.op) && node.types[0].dtype == DType::i64; }))
    return std::nullopt;
  ConstantRanges constants(ConstantRanges::Reads::integers);
  Residues residues(graph, largest, constants);
  const Graph reduced = rebuild(graph, simplify_node, std::ref(residues));
  return rebuild(reduced, {}, OverflowChecks(reduced, largest, constants));
}

}  // namespace transom
