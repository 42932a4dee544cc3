// Neither Core ML nor ONNX has an assertion, and an index that is out of range is not an error in every runtime. A
// reshape that changes the number of elements is. So a check reshapes a single 1 to [k, k], where k is 1 if the guards
// hold and 2 if not, and multiplies the region's results by that 1. The product keeps optimizers from removing the
// check, and with two computed sizes no writer or runtime can infer one of them from the number of elements.

#include "export/guard_checks.h"

#include <algorithm>
#include <map>

#include "shape/implication.h"
#include "transforms/resize.h"
#include "transforms/rewrite.h"
#include "transforms/size_conditions.h"

namespace transom {
namespace {

/// A NeuralNetwork's writer leaves a larger size to be inferred.
constexpr int64_t kLargestWrittenSize = int64_t{1} << 24;

/// What holds if a written reshape succeeds. A size that varies may be written as -1, which takes whatever is left.
Condition needed_by_reshape(const Shape& from, const Shape& to, SizeLimits limits) {
  constexpr int kMostCoreMlRank = 5;
  Dim fixed = 1;
  Dim rest = from.product();
  int computed = 0;
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (to[axis].is_constant()) {
      fixed = fixed * to[axis];
    } else if (limits == SizeLimits::none && axis < from.rank() && from[axis] == to[axis]) {
      rest = exact_quotient(rest, to[axis]).value_or(rest);  // ONNX copies it.
    } else {
      ++computed;
    }
  }
  const auto is_small = [](const Dim& size) { return size.range().highest <= kLargestWrittenSize; };
  const bool stays_whole =
      limits != SizeLimits::declared || (to.rank() <= kMostCoreMlRank && std::ranges::all_of(to, is_small));
  if (to.is_constant() || fixed == 0 || (computed > 1 && stays_whole)) return equal(from.product(), to.product());
  return divides(fixed, computed == 0 ? from.product() : rest);
}

/// What holds if an elementwise op succeeds. At run time any size of 1 broadcasts, and not only a literal one.
Conditions needed_by_broadcast(const Node& node) {
  Conditions needs;
  const Shape& result = node.types[0].shape;
  for (const Value input : node.inputs) {
    const Shape own = input.shape().padded_to(result.rank());
    for (int axis = 0; axis < result.rank(); ++axis) {
      if (own[axis] == result[axis] || own[axis] == 1) continue;
      needs.push_back(either(equal(own[axis], result[axis]), either(equal(own[axis], 1), equal(result[axis], 1))));
    }
  }
  return needs;
}

/// The conditions without which the node fails in every runtime.
Conditions needed_by(const Node& node, SizeLimits limits) {
  const auto is_fixed = [](Value input) { return input.shape().is_constant(); };
  if (std::ranges::all_of(node.inputs, is_fixed) && node.op.sizes().is_constant()) return {};
  if (const auto* reshape = node.op.as<Reshape>()) {
    Conditions needs{needed_by_reshape(node.inputs[0].shape(), reshape->shape, limits)};
    for (const Dim& size : reshape->shape) needs.push_back(less_equal(-1, size));
    return needs;
  }
  if (is_elementwise(node.op)) return needed_by_broadcast(node);
  // Runtimes clamp the bounds of a slice, cut where padding is negative, and so on.
  if (!node.regions.empty() || (only_moves_data(node.op) && node.op.as<Concat>() == nullptr)) return {};
  if (limits >= SizeLimits::lax && node.op.as<Concat>() == nullptr) return {};
  Builder scratch;
  Values operands;
  for (const Value input : node.inputs) operands.push_back(scratch.input(input.type()));
  scratch.build_node(node.op, operands);
  return std::move(scratch).finish({}).body().guards;
}

bool mentions_only(const Condition& condition, const Shape& symbols) {
  return std::ranges::all_of(condition.difference().symbols(),
                             [&](const Dim& symbol) { return std::ranges::count(symbols, symbol) > 0; });
}

/// Finds, for each region, the guards that nothing else sees to.
class Unchecked {
 public:
  Unchecked(const Program& program, SizeLimits limits) : signature_(program.signature), limits_(limits) {
    const Shape symbols = input_symbols(program.graph);
    Conditions assumptions = limits == SizeLimits::declared ? Conditions() : signature_.assumptions;
    for (const Dim& symbol : symbols) {
      const Range range = symbol.range();
      if (limits == SizeLimits::lax_with_ranges && range.is_bounded()) {
        assumptions.push_back(less_equal(symbol, range.highest));
        if (range.lowest > 1) assumptions.push_back(less_equal(range.lowest, symbol));
      }
      unlimited_.emplace(symbol, Dim::symbol(symbol.str(), {std::min<int64_t>(range.lowest, 1), Range::kUnbounded}));
    }
    visit(program.graph.body(), {}, symbols, assumptions);
  }

  std::map<const Region*, Conditions> by_region;

 private:
  /// `facts` hold whenever the region runs, and `symbols` have values by then.
  void visit(const Region& region, Conditions facts, Shape symbols, const Conditions& assumptions = {}) {
    const bool has_regions = std::ranges::any_of(region.nodes, [](const Node* node) { return !node->regions.empty(); });
    if (region.guards.empty() && assumptions.empty() && !has_regions) return;
    const auto learn = [&](const Condition& fact) {
      if (!fact.difference().is_constant() && std::ranges::count(facts, fact) == 0) facts.push_back(fact);
    };
    for (const Node* node : region.nodes) std::ranges::for_each(needed_by(*node, limits_), learn);
    const auto keep = [&](const Condition& guard) {
      by_region[&region].push_back(guard);
      facts.push_back(guard);
    };

    Shape all_symbols = symbols;
    for (const Node* node : region.nodes) all_symbols = all_symbols.followed_by(symbols_defined_by(*node));
    for (const Condition& guard : region.guards) {
      if (mentions_only(guard, all_symbols) && !follows(facts, guard)) keep(guard);
    }
    for (const Condition& assumption : assumptions) {
      if (!follows_without_ranges(facts, assumption)) keep(assumption);
    }

    for (const Node* node : region.nodes) {
      const std::optional<Condition> taken = node->op.as<If>() ? condition_of(node->inputs[0]) : std::nullopt;
      for (const Region* inner : node->regions) {
        Conditions inside = facts;
        if (taken) inside.push_back(inner == node->regions[0] ? *taken : negation(*taken));
        visit(*inner, inside, node->op.as<While>() ? symbols.followed_by(symbols_defined_by(*node)) : symbols);
      }
      symbols = symbols.followed_by(symbols_defined_by(*node));
    }
  }

  bool follows(const Conditions& facts, const Condition& guard) const {
    const auto meets_it = [&](const Bindings& sizes) {
      return sizes.evaluate(guard) == Truth::yes ||
             std::ranges::any_of(facts, [&](const Condition& fact) { return sizes.evaluate(fact) == Truth::no; });
    };
    const bool is_listed = limits_ == SizeLimits::declared && !signature_.enumerated_sizes.empty();
    return (is_listed && std::ranges::all_of(signature_.enumerated_sizes, meets_it)) || implies(facts, guard);
  }

  bool follows_without_ranges(Conditions facts, const Condition& guard) const {
    const auto widened = [&](const Condition& condition) {
      const auto replace = [&](const Dim& symbol) {
        return unlimited_.contains(symbol) ? unlimited_.at(symbol) : symbol;
      };
      return Condition(substitute(condition.difference(), replace), condition.relation());
    };
    std::ranges::transform(facts, facts.begin(), widened);
    return implies(facts, widened(guard));
  }

  const Signature& signature_;
  SizeLimits limits_;
  std::unordered_map<Dim, Dim, MemberHash> unlimited_;
};

/// A float32 1 that cannot be computed unless the guards hold.
Value one_or_failure(Builder& b, const Conditions& guards) {
  Value holds = truth_of(b, guards[0]);
  for (size_t i = 1; i < guards.size(); ++i) holds = b.logical_and(holds, truth_of(b, guards[i]));
  const Dim side = b.to_sizes(b.sub(2, b.cast(holds, DType::i64)), {1, 2})[0];
  const Value one = b.reshape(b.filled_constant(DType::f32, {1, 1}, 1), {side, side});
  b.offer_label(one, "fails_unless_the_guards_hold");
  return b.reshape(b.reduce(ReduceFn::max, one, {0, 1}), {});
}

Value depending_on(Builder& b, Value x, Value one) {
  const Value same = b.cast(one, x.dtype());
  return x.dtype() == DType::boolean ? b.logical_and(x, same) : b.mul(x, same);
}

}  // namespace

std::optional<Graph> with_guard_checks(const Program& program, SizeLimits limits) {
  const Unchecked unchecked(program, limits);
  if (unchecked.by_region.empty()) return std::nullopt;
  Builder b;
  Resizer copier(b, [](const Dim& size) { return size; });
  copier.end_region = [&](const Region& region, Values& results) {
    const auto guards = unchecked.by_region.find(&region);
    if (guards == unchecked.by_region.end()) return;
    b.set_location(std::make_shared<const Location>(Location{.op = "the check of the model's guards"}));
    const Value one = one_or_failure(b, guards->second);
    const size_t states = &region == &program.graph.body() ? program.signature.state_count : 0;
    for (size_t i = 0; i + states < results.size(); ++i) results[i] = depending_on(b, results[i], one);
  };
  Values outputs = copier.copy(program.graph.body(), copy_inputs(b, program.graph));
  return std::move(b).finish(std::move(outputs));
}

namespace {

/// Room for an ordinary use, since a device may set memory aside for the upper bound.
int64_t usual_upper_bound(const Program& program, const Dim& symbol) {
  constexpr int64_t kLargestBatch = 64;
  constexpr int64_t kLongestAxis = 1024;
  constexpr int64_t kRoomAboveDefault = 4;
  const bool is_batch =
      std::ranges::any_of(program.graph.inputs(), [&](Value x) { return x.rank() > 2 && x.dim(0) == symbol; });
  const int64_t usual = program.signature.default_sizes.find(symbol).value_or(symbol.range().lowest);
  return std::max(is_batch ? kLargestBatch : kLongestAxis, kRoomAboveDefault * usual);
}

}  // namespace

void narrow_ranges(Program& program, bool needs_upper_bounds) {
  Signature& signature = program.signature;
  if (!signature.enumerated_sizes.empty()) return;
  std::unordered_map<Dim, Dim, MemberHash> narrowed;
  Bindings default_sizes = signature.default_sizes;
  for (const Dim& symbol : input_symbols(program.graph)) {
    Range range = range_given(symbol, program.graph.body().guards).value_or(symbol.range());
    const bool is_capped = needs_upper_bounds && !range.is_bounded();
    if (is_capped) range.highest = std::max(usual_upper_bound(program, symbol), 4 * range.lowest);
    // A size that is held to one value keeps its name and its guard.
    if (range == symbol.range() || range.lowest == range.highest) continue;
    const Dim& smaller = narrowed[symbol] = Dim::symbol(symbol.str(), range);
    std::string change = fmt::format("The model only takes {} in {}, so the file declares that in place of {}", symbol,
                                     range, symbol.range());
    if (is_capped) {
      change = fmt::format(
          "The size {0} has no upper bound, and the format needs one, so the file takes {1}. For another, use --dim "
          "{0}={2}..MOST or RangeDim({2}, MOST)",
          symbol, range, range.lowest);
    }
    if (const std::optional<int64_t> usual = signature.default_sizes.find(symbol)) {
      default_sizes.bind(smaller, std::clamp(*usual, range.lowest, range.highest));
      if (!range.contains(*usual))
        change += fmt::format(", and the default becomes {}", default_sizes.evaluate(smaller));
    }
    program.warnings.push_back(change + ".");
  }
  if (narrowed.empty()) return;

  const Resizer::Translate translate = [&](const Dim& size) {
    return substitute(size,
                      [&](const Dim& symbol) { return narrowed.contains(symbol) ? narrowed.at(symbol) : symbol; });
  };
  Builder b;
  Values inputs;
  for (const Value input : program.graph.inputs())
    inputs.push_back(b.input({input.dtype(), resized(input.shape(), translate)}));
  Values outputs = Resizer(b, translate).copy(program.graph.body(), inputs);
  program.graph = std::move(b).finish(std::move(outputs));
  signature.default_sizes = default_sizes;
  for (Condition& assumption : signature.assumptions)
    assumption = {translate(assumption.difference()), assumption.relation()};
}

}  // namespace transom
