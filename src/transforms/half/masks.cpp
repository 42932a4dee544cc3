// Models hide a key from a softmax by adding a number such as -1e9 to its score. Cast to float16 that is -inf, and a
// row that is all masked gives NaN. Cut off at -65504 it is finite, but such a row gets other weights than in float32.
//
// So the softmax's operand is split into the scores and the sum of its masks, the bias. A softmax does not change when
// a row is shifted, so the row's maximum is taken off the bias:
//
//     softmax(scores + bias) = softmax(scores * kept + (bias - top))
//
// Now every row has a zero, and what lies far below zero can safely be -inf. `kept` is 0 in rows where even `top` is so
// large that float32 loses the scores beside it. A bias seldom depends on a product, so it is prepared before the
// first layer, and once for all the layers that share it.

#include "transforms/half/masks.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "tensor/cast.h"
#include "transforms/bounds.h"
#include "transforms/patterns.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::half {
namespace {

using namespace patterns;

/// Models mask with -10000 or less.
constexpr double kLeastMask = 9000;
/// Leaves room in float16 to add a score.
constexpr double kLowestBias = -30000;
/// Float32 rounds a sum with this to a multiple of 8.
constexpr double kAbsorbing = 1e8;

/// What a value is computed from.
struct Ancestry {
  bool has_product = false;
  bool has_float_input = false;
  /// The largest finite magnitude of a float constant.
  double largest_constant = 0;
};

std::vector<Ancestry> find_ancestry(const Graph& graph) {
  std::vector<Ancestry> all(graph.value_count());
  for (const Value input : graph.inputs()) all[input.id()].has_float_input = is_float(input.dtype());
  ConstantRanges range_of;
  // Weights are not read, since a product ends the search for masks anyway.
  const auto ancestry_of = [&](Value value) {
    const Tensor* constant = constant_of(value);
    if (constant == nullptr || !is_float(constant->dtype())) return all[value.id()];
    return all[value.id()] = {.largest_constant = range_of(*constant).magnitude()};
  };
  for_each_node(graph.body(), [&](const Node& node) {
    const Op& op = node.op;
    Ancestry merged{.has_product = op.as<MatMul>() || op.as<Linear>() || op.as<Conv>() || op.as<ConvTranspose>() ||
                                   op.as<Recurrent>() || !node.regions.empty()};
    const bool reads_constants = !merged.has_product && op.as<Gather>() == nullptr;
    for (const Value input : node.inputs) {
      const Ancestry from = reads_constants ? ancestry_of(input) : all[input.id()];
      merged.has_product |= from.has_product;
      merged.has_float_input |= from.has_float_input;
      merged.largest_constant = std::max(merged.largest_constant, from.largest_constant);
    }
    for (const Value result : node.results())
      all[result.id()] = is_float(result.dtype()) ? merged : Ancestry{.has_product = merged.has_product};
  });
  return all;
}

class MaskRewriter {
 public:
  MaskRewriter(const Graph& graph, std::set<LocationPtr>& preparations)
      : ancestry_(find_ancestry(graph)), copies_(graph.value_count()), preparations_(preparations) {}

  std::optional<Values> operator()(Builder& b, const Node& old, const Values& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) copies_[old.inputs[i].id()] = inputs[i];
    const auto* softmax = old.op.as<Softmax>();
    if (softmax == nullptr || inputs[0].dtype() == DType::f16) return std::nullopt;
    Value masked = old.inputs[0];
    int64_t axis = softmax->axis;
    if (axis == masked.rank() - 1 && masked.produced_by<Reshape>() != nullptr && operand(masked).rank() > 0 &&
        operand(masked).dim(-1) == masked.dim(-1)) {
      masked = operand(masked);
      axis = masked.rank() - 1;
    }
    const Value bounded = bound(b, masked, axis);
    if (!bounded) return std::nullopt;
    return b.build_node(old.op, {b.reshape(b.expand(bounded, masked.shape()), inputs[0].shape())});
  }

 private:
  /// Scores, and the bias that is added to them, which may be absent. Both are in the new graph.
  struct Parts {
    Value scores;
    Value bias;
    bool may_absorb = false;
  };

  /// A choice between scores and a large negative number.
  struct Fill {
    Value condition;
    Value scores;
    double number;
    bool fills_where_true;

    Value apply(Builder& b, Value where, Value kept, double filler) const {
      return fills_where_true ? b.select(where, filler, kept) : b.select(where, kept, filler);
    }
  };

  static std::optional<Fill> as_fill(Value x) {
    for (size_t i = 1; x.produced_by<Select>() != nullptr && i <= 2; ++i) {
      Value filler = operand(x, i);
      if (filler.produced_by<Expand>() != nullptr) filler = operand(filler);
      const double number = scalar_of(filler).value_or(0);
      if (number <= -kLeastMask && std::isfinite(number)) return Fill{operand(x), operand(x, 3 - i), number, i == 1};
    }
    return std::nullopt;
  }

  Value copy_of(Value old) const { return copies_[old.id()]; }

  /// An input that is added to a product may hold anything, so it counts as a mask.
  bool is_mask(Value addend, Value other) const {
    const Ancestry& own = ancestry_[addend.id()];
    return !own.has_product &&
           (own.largest_constant >= kLeastMask || (own.has_float_input && ancestry_[other.id()].has_product));
  }

  Parts split(Builder& b, Value x) const {
    for (size_t i = 2; (is_binary(x, BinaryFn::add) || is_binary(x, BinaryFn::sub)) && i-- > 0;) {
      const bool subtracts = is_binary(x, BinaryFn::sub);
      const Value mask = operand(x, i);
      if ((subtracts && i == 0) || !is_mask(mask, operand(x, 1 - i))) continue;
      Parts parts = split(b, operand(x, 1 - i));
      const Value addend = subtracts ? b.mul(copy_of(mask), -1) : copy_of(mask);
      const Ancestry& from = ancestry_[mask.id()];
      return {parts.scores, parts.bias ? b.add(parts.bias, addend) : addend,
              parts.may_absorb || from.has_float_input || from.largest_constant >= kAbsorbing};
    }
    if (const std::optional<Fill> fill = as_fill(x)) {
      const Value where = copy_of(fill->condition);
      const Parts parts = split(b, fill->scores);
      const Value bias = parts.bias ? parts.bias : b.scalar(x.dtype(), 0);
      return {fill->apply(b, where, parts.scores, 0), fill->apply(b, where, bias, fill->number), parts.may_absorb};
    }
    if (const WithNumber multiple = as_multiple(x); multiple.value != x && multiple.number > 0) {
      const Parts parts = split(b, multiple.value);
      if (parts.bias)
        return {b.mul(parts.scores, multiple.number), b.mul(parts.bias, multiple.number), parts.may_absorb};
    }
    // Some models keep the sum of two masks from reaching -inf.
    if (const auto floored = with_number(x, BinaryFn::max); floored && floored->number <= -kAbsorbing) {
      const Parts parts = split(b, floored->value);
      if (parts.bias) return {parts.scores, b.max(parts.bias, floored->number), parts.may_absorb};
    }
    return {copy_of(x)};
  }

  /// Absent if there is no mask.
  Value bound(Builder& b, Value masked, int64_t axis) {
    const LocationPtr location = b.location();
    const Parts parts = split(b, masked);
    if (!parts.bias) return {};
    b.set_location(std::make_shared<const Location>(location ? *location : Location{.op = "softmax"}));
    preparations_.insert(b.location());
    const Value bias = b.reshape(parts.bias, parts.bias.shape().padded_to(masked.rank()));
    const Value top = b.reduce(ReduceFn::max, bias, {axis});
    const Value shifted = b.sub(bias, top);
    const Value relative = b.select(b.less(shifted, kLowestBias), -Interval::kInfinity, b.max(shifted, kLowestBias));
    const Value kept = parts.may_absorb ? b.cast(b.less(b.abs(top), kAbsorbing), top.dtype()) : Value();
    b.set_location(location);
    return b.add(kept && !is_all_ones(kept) ? b.mul(parts.scores, kept) : parts.scores, relative);
  }

  static bool is_all_ones(Value x) {
    const Tensor* constant = constant_of(x);
    return constant != nullptr && std::ranges::all_of(to_doubles(*constant), [](double number) { return number == 1; });
  }

  std::vector<Ancestry> ancestry_;
  Values copies_;
  std::set<LocationPtr>& preparations_;
};

}  // namespace

Graph bound_masks(const Graph& graph, std::set<LocationPtr>& preparations) {
  MaskRewriter rewriter(graph, preparations);
  return rebuild(graph, simplify_node, std::ref(rewriter));
}

}  // namespace transom::half
