// Some ops turn a small error in their operand into a large one: the sine of a large angle, a floor, the logarithm of a
// tiny number. Such an op demands a precise operand, and a backward sweep hands the demand on to the ops that compute
// it. The demand ends at weights. In the middle of a model it also ends at a value that has other uses, or it would
// take in the whole residual stream. Only a rounding that decides the size of an output demands all that leads to it.
//
// A forward sweep then follows the values that must not be rounded: large whole numbers, and what the source casts up.
//
// The range of a float input is only assumed. So two things that a model does to one are computed in float32, which
// costs no cut: taking off a large offset, as of a year or a latitude, and squaring, as of 16-bit samples.

#include "transforms/half/rules.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/ops/ops.h"
#include "tensor/half.h"
#include "transforms/precision.h"

namespace transom::half {
namespace {

/// Beyond this, float16 is off by more than 0.4% of a radian.
constexpr double kLargestAngle = 16;
/// Beyond this, float16 is off by more than a sixteenth of a step.
constexpr double kLargestCoordinate = 256;
/// An offset of more deviations than this leaves float16 with steps of over 1% of one.
constexpr double kLargestOffset = 16;
/// Values that are typically smaller have many elements without all of float16's digits.
constexpr double kFaint = 4 * Half::kSmallestNormal;

bool is_norm(const Op& op) {
  return op.as<LayerNorm>() || op.as<InstanceNorm>() || op.as<RmsNorm>() || op.as<VectorNorm>() || op.as<Softmax>();
}

bool rounds(const Node& node) {
  const Op& op = node.op;
  return op == Unary{UnaryFn::floor} || op == Unary{UnaryFn::ceil} || op == Unary{UnaryFn::round} ||
         op == Binary{BinaryFn::mod} || op == Binary{BinaryFn::fmod} ||
         (op.as<Cast>() != nullptr && is_integer(node.types[0].dtype));
}

/// The integers or truths that `x` only holds or adds up, or else an absent value.
Value counted_in(Value x) {
  const auto passes_on = [](const Op& op) { return op.as<Cast>() || op.as<Reshape>() || op.as<Reduce>(); };
  while (passes_on(x.node().op) && (is_float(x.dtype()) || !is_float(x.node().inputs[0].dtype())))
    x = x.node().inputs[0];
  return is_float(x.dtype()) ? Value() : x;
}

/// Whether `x` counts along an axis that may be longer than float16 can count.
bool holds_far_positions(Value x) {
  const Value counted = counted_in(x);
  return counted && counted.produced_by<Iota>() != nullptr &&
         static_cast<double>(counted.dim(0).range().highest) > Half::kLargestWhole;
}

bool decides(const Node& node) {
  const auto* binary = node.op.as<Binary>();
  return (binary != nullptr && is_comparison(binary->fn)) || node.op == Unary{UnaryFn::sign} ||
         node.op.as<ArgSort>() != nullptr || node.op.as<ArgExtreme>() != nullptr;
}

bool is_sum(const Op& op) {
  return op == Binary{BinaryFn::add} || op == Binary{BinaryFn::sub} || op == Binary{BinaryFn::min} ||
         op == Binary{BinaryFn::max};
}

/// The values that only the source op that computes them uses. Its decomposition compares and divides to stay
/// accurate, and that demands nothing.
std::vector<bool> find_private_values(const Graph& graph) {
  std::vector<bool> is_private(graph.value_count(), true);
  for (const Value output : graph.outputs()) is_private[output.id()] = false;
  for_each_node(graph.body(), [&](const Node& node) {
    const bool gives_truth = node.op.as<Cast>() != nullptr || node.op.as<NonZero>() != nullptr;
    for (const Value read : reads_of(node)) {
      if (!node.location || node.location != read.node().location || gives_truth) is_private[read.id()] = false;
    }
  });
  // A condition that is combined with others is as private as their combination.
  const std::vector<const Node*> nodes = all_nodes(graph);
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Node& node = **next;
    if (node.types[0].dtype != DType::boolean || is_private[node.first_value_id]) continue;
    for (const Value input : node.inputs)
      is_private[input.id()] = is_private[input.id()] && input.dtype() != DType::boolean;
  }
  return is_private;
}

/// The float inputs other than pixels, and what is computed from them without weights, products or norms.
std::vector<bool> find_raw_values(const Graph& graph, const Roles& roles, const Magnitudes& magnitudes) {
  std::vector<bool> is_raw(graph.value_count());
  for (const Value input : graph.inputs())
    is_raw[input.id()] = is_float(input.dtype()) && magnitudes.range(input, input.node()).lowest < 0;
  for (const Node* node : roles.nodes()) {
    if (roles.weights(*node) > 0 || is_product(node->op) || is_norm(node->op) || !is_float(node->types[0].dtype))
      continue;
    if (roles.zone(*node) == Zone::front && std::ranges::any_of(node->inputs, [&](Value x) { return is_raw[x.id()]; }))
      is_raw[node->first_value_id] = true;
  }
  return is_raw;
}

class Rules {
 public:
  Rules(const Graph& graph, const Marks& marks, const Roles& roles, const Magnitudes& magnitudes)
      : marks_(marks),
        roles_(roles),
        magnitudes_(magnitudes),
        uses_(count_uses(graph)),
        is_private_(find_private_values(graph)),
        is_raw_(find_raw_values(graph, roles, magnitudes)),
        has_layers_(std::ranges::any_of(roles.nodes(), [&](const Node* n) { return roles.zone(*n) != Zone::front; })),
        reasons_(graph.value_count(), Reason::none) {
    for (const Value output : graph.outputs())
      std::ranges::copy(output.shape().product().symbols(), std::back_inserter(output_sizes_));
  }

  std::vector<Reason> apply() && {
    follow_demands();
    follow_rounded_sizes();
    follow_whole_numbers();
    follow_upcasts();
    follow_squares();
    follow_noise();
    for (const Node* node : roles_.nodes()) {
      if (is_faint(*node)) keep(*node, Reason::underflow);
    }
    return std::move(reasons_);
  }

 private:
  void keep(const Node& node, Reason reason) {
    if (reasons_[node.first_value_id] == Reason::none) reasons_[node.first_value_id] = reason;
  }

  /// The largest magnitude of the constant that a sum adds, or 0.
  double offset_of(const Node& node) const {
    if (node.op != Binary{BinaryFn::add} && node.op != Binary{BinaryFn::sub}) return 0;
    const auto constant = std::ranges::find_if(node.inputs, constant_of);
    return constant == node.inputs.end() ? 0 : magnitudes_.range(*constant, node).magnitude();
  }

  /// The most that a product or a quotient with a constant multiplies by, or 0.
  double gain_of(const Node& node) const {
    if (node.op == Binary{BinaryFn::div} && constant_of(node.inputs[1]) != nullptr)
      return 1 / magnitudes_.range(node.inputs[1], node).least_magnitude();
    const auto constant = std::ranges::find_if(node.inputs, constant_of);
    const bool scales = node.op == Binary{BinaryFn::mul} && constant != node.inputs.end();
    return scales ? magnitudes_.range(*constant, node).magnitude() : 0;
  }

  /// Whether the op standardizes `x` in a way that shows it to lie far from zero.
  bool takes_off_offset(const Node& node, Value x) const {
    if (const auto* norm = node.op.as<BatchNorm>(); norm != nullptr && x == node.inputs[0]) {
      const double variance = std::max(magnitudes_.range(node.inputs[2], node).lowest, 0.0) + norm->epsilon;
      return magnitudes_.range(node.inputs[1], node).magnitude() > kLargestOffset * std::sqrt(variance);
    }
    // Without a factor the unit is unknown, and the mean of pixels is no large offset.
    return gain_of(node) * offset_of(x.node()) > kLargestOffset ||
           offset_of(node) > (gain_of(x.node()) > 0 ? kLargestOffset : kLargestCoordinate);
  }

  /// A model without layers has its squares scaled instead, since nothing else of it would be float16.
  bool squares_raw_value(const Node& node) const {
    const bool is_power = node.op == Binary{BinaryFn::mul}
                              ? node.inputs[0] == node.inputs[1]
                              : node.op == Binary{BinaryFn::pow} && scalar_of(node.inputs[1]) > 1;
    return has_layers_ && is_power && is_raw_[node.inputs[0].id()];
  }

  /// What an op demands of one of its operands, for its own sake.
  Reason own_demand(const Node& node, size_t index) const {
    const Op& op = node.op;
    const Value x = node.inputs[index];
    if (!is_float(x.dtype())) return Reason::none;
    const Interval& range = magnitudes_.range(x, node);
    const Zone zone = roles_.zone(node);
    const bool is_free = zone != Zone::middle;
    if (marks_.mask_preparations.contains(node.location)) return Reason::mask;
    if (is_raw_[x.id()] && is_raw_[node.first_value_id]) {
      if (takes_off_offset(node, x)) return Reason::offset;
      if (squares_raw_value(node)) return Reason::overflow;
    }
    if (roles_.is_in_loop(node) && zone != Zone::middle) return Reason::decision;
    if (marks_.is_too_coarse != nullptr && marks_.is_too_coarse(op)) return Reason::angle;
    if (op == Unary{UnaryFn::sin} || op == Unary{UnaryFn::cos} || op == Unary{UnaryFn::tan})
      return range.magnitude() > kLargestAngle ? Reason::angle : Reason::none;
    if (op.as<GridSample>() != nullptr && index == 1) return Reason::coordinate;
    if (rounds(node)) return is_free || range.magnitude() > kLargestCoordinate ? Reason::coordinate : Reason::none;
    // In float16 a mask of -1e9 would pass for one of -inf.
    if (zone == Zone::front && op == Binary{BinaryFn::equal} && scalar_of(node.inputs[1]) == -Interval::kInfinity)
      return Reason::mask;
    if (zone == Zone::middle && decides(node) && std::ranges::any_of(node.inputs, holds_far_positions))
      return Reason::whole;
    // The best class of a model's scores is as well found in float16.
    if (decides(node) && node.types[0].dtype == DType::boolean && is_private_[node.first_value_id]) return Reason::none;
    if (decides(node))
      return zone == Zone::front || (is_free && !op.as<ArgExtreme>()) ? Reason::decision : Reason::none;
    if (op == Unary{UnaryFn::log}) return range.lowest < kFaint ? Reason::logarithm : Reason::none;
    const bool is_divisor =
        op == Unary{UnaryFn::rsqrt} || (op == Binary{BinaryFn::div} && index == 1 && !is_private_[x.id()]);
    return is_divisor && is_free && range.least_magnitude() < kFaint && !divides_by_own_norm(node) ? Reason::underflow
                                                                                                   : Reason::none;
  }

  bool takes_on_demand(const Node& node) const {
    if (roles_.weights(node) > 0) return false;
    return roles_.zone(node) != Zone::middle ||
           (uses_[node.first_value_id] == 1 && !is_product(node.op) && !is_norm(node.op));
  }

  void follow_demands() {
    std::vector<Reason> demands(reasons_.size(), Reason::none);
    for (auto next = roles_.nodes().rbegin(); next != roles_.nodes().rend(); ++next) {
      const Node& node = **next;
      const Reason passed = takes_on_demand(node) ? demands[node.first_value_id] : Reason::none;
      const Values reads = reads_of(node);
      for (size_t i = 0; i < reads.size(); ++i) {
        const Reason own = i < node.inputs.size() ? own_demand(node, i) : Reason::none;
        const Reason demand = own != Reason::none ? own : passed;
        if (demand == Reason::none || !is_float(reads[i].dtype())) continue;
        keep(node, demand);
        demands[reads[i].node().first_value_id] = demand;
      }
    }
  }

  /// A size of an output that comes from a rounding, as speech takes its length from predicted durations. One that
  /// falls the other way moves all that follows it, so this demand does not end at weights.
  void follow_rounded_sizes() {
    enum class Lead : uint8_t { nowhere, to_size, to_rounding };
    std::vector<Lead> leads(reasons_.size(), Lead::nowhere);
    for (const Node* node : std::views::reverse(roles_.nodes())) {
      Lead lead = leads[node->first_value_id];
      if (const auto* item = node->op.as<Item>(); item != nullptr && std::ranges::count(output_sizes_, item->size) > 0)
        lead = std::max(lead, Lead::to_size);
      if (lead == Lead::nowhere || (lead == Lead::to_size && decides(*node))) continue;
      if (rounds(*node) && !counted_in(node->inputs[0])) lead = Lead::to_rounding;
      if (lead == Lead::to_rounding && computes_on_floats(*node)) keep(*node, Reason::coordinate);
      for (const Value read : reads_of(*node))
        leads[read.node().first_value_id] = std::max(leads[read.node().first_value_id], lead);
    }
  }

  void follow_whole_numbers() {
    std::vector<bool> is_counted(reasons_.size());   // all its elements are whole numbers that come from integers
    std::vector<bool> holds_large(reasons_.size());  // some are large ones, or were added to such
    for (const Node* node : roles_.nodes()) {
      const Op& op = node->op;
      const size_t id = node->first_value_id;
      if (!is_float(node->types[0].dtype) || marks_.mask_preparations.contains(node->location)) continue;
      const auto any_operand = [&](const std::vector<bool>& flags) {
        return std::ranges::any_of(node->inputs, [&](Value x) { return flags[x.id()]; });
      };
      const bool moves = only_moves_data(op) || op.as<Cast>() != nullptr;
      const bool has_other_signal =
          std::ranges::any_of(node->inputs, [&](Value x) { return roles_.is_signal(x) && !is_counted[x.id()]; });
      is_counted[id] =
          (op.as<Cast>() != nullptr && is_integer(node->inputs[0].dtype())) ||
          ((moves || is_sum(op) || op == Binary{BinaryFn::mul}) && any_operand(is_counted) && !has_other_signal);
      const bool passes_on = moves || (is_sum(op) && roles_.zone(*node) != Zone::middle);
      holds_large[id] =
          (is_counted[id] && magnitudes_.range(node->result(), *node).magnitude() > Half::kLargestWhole) ||
          (passes_on && any_operand(holds_large));
      if (holds_large[id] && roles_.weights(*node) == 0) keep(*node, Reason::whole);
    }
  }

  /// Norms and softmax have forms that need no float32, whatever the source thought.
  void follow_upcasts() {
    std::vector<const Node*> casts(reasons_.size());
    for (const Node* node : roles_.nodes()) {
      if (node->types[0].dtype != DType::f32 || is_norm(node->op)) continue;
      const Node*& cast = casts[node->first_value_id];
      for (const Value input : node->inputs) {
        const bool is_computed = !input.node().inputs.empty();
        if (node->op.as<Cast>() != nullptr && input.dtype() == DType::f16 && is_computed) cast = node;
        if (cast == nullptr) cast = casts[input.id()];
      }
      // A reader casts up inside one source op for its own reasons.
      if (cast != nullptr && cast->location != node->location) keep(*node, Reason::source);
    }
  }

  /// Up to the root or the logarithm that makes them small again.
  void follow_squares() {
    std::vector<bool> is_squared(reasons_.size());
    for (const Node* node : roles_.nodes()) {
      const bool reads_square = std::ranges::any_of(node->inputs, [&](Value x) { return is_squared[x.id()]; });
      if (!squares_raw_value(*node) && !reads_square) continue;
      if (roles_.zone(*node) != Zone::front || roles_.weights(*node) > 0) continue;
      keep(*node, Reason::overflow);
      const Op& op = node->op;
      is_squared[node->first_value_id] = is_float(node->types[0].dtype) && op != Unary{UnaryFn::log} &&
                                         op != Unary{UnaryFn::sqrt} && op != Unary{UnaryFn::rsqrt} && !is_norm(op);
    }
  }

  /// What shapes uniform numbers into another distribution. In float16 one in 4,000 would be 1, which no sample shows.
  void follow_noise() {
    std::vector<bool> is_noise(reasons_.size());
    for (const Node* node : roles_.nodes()) {
      const auto* random = node->op.as<Random>();
      const auto reads_noise = [&](Value x) { return is_noise[x.id()]; };
      const auto reads_data = [&](Value x) { return !is_noise[x.id()] && roles_.is_signal(x); };
      const bool shapes =
          std::ranges::any_of(node->inputs, reads_noise) && std::ranges::none_of(node->inputs, reads_data);
      is_noise[node->first_value_id] = shapes || (random != nullptr && random->distribution == Distribution::uniform);
      if (shapes) keep(*node, Reason::decision);
    }
  }

  /// Tiny values in the middle are often of no consequence, as in a branch that is scaled down, and the tables of a
  /// product take room. There calibration decides.
  bool is_faint(const Node& node) const {
    if (roles_.zone(node) == Zone::middle || roles_.weights(node) > 0 || is_product(node.op)) return false;
    const auto is_tiny = [&](Value x) {
      if (!roles_.is_signal(x) || constant_of(x) != nullptr) return false;
      const double largest = magnitudes_.range(x, node).magnitude();
      return magnitudes_.faintest(x).value_or(1) < kFaint || (largest > 0 && largest < kFaint);
    };
    const bool absorbs_tiny_operands = is_sum(node.op) || node.op.as<Softmax>() != nullptr;
    return is_tiny(node.result()) || (!absorbs_tiny_operands && std::ranges::any_of(node.inputs, is_tiny));
  }

  const Marks& marks_;
  const Roles& roles_;
  const Magnitudes& magnitudes_;
  std::vector<int> uses_;
  std::vector<bool> is_private_;
  std::vector<bool> is_raw_;
  bool has_layers_;
  std::vector<Reason> reasons_;
  Shape output_sizes_;
};

}  // namespace

std::string_view name_of(Reason reason) {
  constexpr std::string_view kNames[] = {"",      "overflow",   "underflow", "drift",     "selected",
                                         "angle", "coordinate", "decision",  "logarithm", "whole",
                                         "mask",  "offset",     "source"};
  static_assert(std::size(kNames) == static_cast<size_t>(Reason::source) + 1);
  return kNames[static_cast<size_t>(reason)];
}

std::vector<Reason> find_precise_ops(const Graph& graph, const Marks& marks, const Roles& roles,
                                     const Magnitudes& magnitudes) {
  return Rules(graph, marks, roles, magnitudes).apply();
}

}  // namespace transom::half
