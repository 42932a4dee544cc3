#include "verify/size_plan.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "import/size_record.h"
#include "shape/implication.h"
#include "support/error.h"
#include "transforms/size_conditions.h"
#include "verify/cost.h"
#include "verify/sizes.h"

namespace transom {
namespace {

/// About a second for each run. docs/verification.md states these.
constexpr Cost kBudget{.work = 1e11, .largest_tensor = 1 << 26};
/// Where the top of the ranges is out of reach anyway, a lesser size shows as much.
constexpr Cost kPartialBudget{.work = 2.5e10, .largest_tensor = 1 << 24};
/// Stands for the top of a range that has none.
constexpr int64_t kLargeSize = 1024;
constexpr size_t kMostConditions = 16;
constexpr int64_t kLongestWalk = 1 << 14;

/// The sizes that are to be large while the others are small. A few take turns. Many are grouped by each bit of their
/// position, which still sets every size against every other, both ways round.
std::vector<Shape> groups_to_grow(const Shape& symbols) {
  constexpr size_t kMostSingles = 8;
  std::vector<Shape> groups;
  if (symbols.size() <= 1) return groups;
  if (symbols.size() <= kMostSingles) {
    for (const Dim& symbol : symbols) groups.push_back({symbol});
    return groups;
  }
  for (size_t bit = 1; bit < symbols.size(); bit *= 2) {
    Shape with_bit;
    Shape without_bit;
    for (size_t i = 0; i < symbols.size(); ++i) ((i & bit) != 0 ? with_bit : without_bit).push_back(symbols[i]);
    groups.insert(groups.end(), {with_bit, without_bit});
  }
  return groups;
}

class Planner {
 public:
  Planner(const Program& program, const std::vector<Condition>& further, Bindings usual)
      : program_(program),
        graph_(program.graph),
        further_(further),
        symbols_(input_symbols(graph_)),
        usual_(std::move(usual)) {}

  std::vector<PlannedSizes> plan() && {
    add("default", usual_);
    if (symbols_.empty()) return std::move(plan_);
    for (const Bindings& sizes : program_.signature.enumerated_sizes) {
      if (is_allowed(sizes)) add("enumerated", sizes);
    }
    if (!program_.signature.enumerated_sizes.empty()) return std::move(plan_);

    std::optional<Bindings> smallest = choose_sizes(program_, SizeChoice::smallest, further_);
    if (smallest) smallest = with_enough_noise(std::move(*smallest));
    add("smallest", smallest);
    add("awkward", choose_sizes(program_, SizeChoice::awkward, further_));
    plan_.push_back({"largest", toward(usual_, symbols_)});
    for (const Shape& group : groups_to_grow(symbols_))
      plan_.push_back({"largest", toward(smallest.value_or(usual_), group)});
    for (const Condition& condition : conditions()) add_both_sides(condition);
    return std::move(plan_);
  }

 private:
  void add(std::string_view kind, const std::optional<Bindings>& sizes) {
    plan_.push_back({kind, sizes ? std::vector{*sizes} : std::vector<Bindings>()});
  }

  static Truth evaluate(const Condition& condition, const Bindings& sizes) {
    try {
      return sizes.evaluate(condition);
    } catch (const Error&) {
      return Truth::unknown;  // It divides by zero at these sizes.
    }
  }

  bool is_allowed(const Bindings& sizes) const {
    const auto is_broken = [&](const Condition& guard) { return evaluate(guard, sizes) == Truth::no; };
    return std::ranges::none_of(further_, is_broken) && std::ranges::none_of(graph_.body().guards, is_broken);
  }

  Bindings with(const Bindings& sizes, const Dim& changed, int64_t value) const {
    Bindings result;
    for (const Dim& symbol : symbols_) result.bind(symbol, symbol == changed ? value : sizes.evaluate(symbol));
    return result;
  }

  /// A vector of noise whose length is its own has to serve a draw of any size.
  Bindings with_enough_noise(Bindings sizes) const {
    for (const size_t position : std::views::keys(program_.signature.noise_inputs)) {
      for (const Dim& size : graph_.inputs()[position].shape()) {
        const auto has_size = [&](Value input) { return std::ranges::count(input.shape(), size) > 0; };
        if (size.as_symbol() != nullptr && std::ranges::count_if(graph_.inputs(), has_size) == 1)
          sizes = with(sizes, size, usual_.evaluate(size));
      }
    }
    return sizes;
  }

  int64_t top_of(const Dim& symbol) const {
    if (symbol.range().is_bounded()) return symbol.range().highest;
    const std::optional<Range> guarded = range_given(symbol, graph_.body().guards);
    return guarded && guarded->is_bounded() ? guarded->highest : std::max(kLargeSize, 4 * usual_.evaluate(symbol));
  }

  /// `start`, with the `growing` symbols a share of the way to their tops, on a logarithmic scale.
  Bindings grown(const Bindings& start, const Shape& growing, double share) const {
    Bindings result;
    for (const Dim& symbol : growing) {
      const int64_t from = std::max<int64_t>(start.evaluate(symbol), 1);
      const int64_t top = std::max(top_of(symbol), from);
      const double value =
          static_cast<double>(from) * std::pow(static_cast<double>(top) / static_cast<double>(from), share);
      result.bind(symbol, share == 1 ? top : std::clamp<int64_t>(std::llround(value), from, top));
    }
    for (const Dim& symbol : symbols_) {
      if (!result.find(symbol)) result.bind(symbol, start.evaluate(symbol));
    }
    return result;
  }

  bool is_affordable(const Bindings& sizes, const Cost& budget) const {
    const Cost cost = cost_at(graph_, sizes);
    return cost.work <= budget.work && cost.largest_tensor <= budget.largest_tensor;
  }

  /// The largest sizes on the way to the tops that the budget allows, and then lesser ones.
  std::vector<Bindings> toward(const Bindings& start, const Shape& growing) const {
    const bool has_top = std::ranges::all_of(growing, [](const Dim& symbol) { return symbol.range().is_bounded(); });
    double share = 1;
    if (!is_affordable(grown(start, growing, 1), has_top ? kBudget : kPartialBudget)) {
      // What depends on data may make even the start cost more, and some growth then comes for nothing.
      Cost partial = kPartialBudget;
      partial.work = std::max(partial.work, 1.05 * cost_at(graph_, start).work);
      share = 0;
      for (double step = 0.5; step > 1e-3; step /= 2)
        share += is_affordable(grown(start, growing, share + step), partial) ? step : 0;
    }
    std::vector<Bindings> choices;
    for (const double part : {1.0, 0.75, 0.5, 0.25}) {
      // A guard may move the sizes far from their aim.
      const std::optional<Bindings> found = choose_sizes_near(graph_, grown(start, growing, share * part), further_);
      if (found && is_affordable(*found, kBudget)) choices.push_back(*found);
      if (!found) break;
    }
    choices.push_back(start);
    return choices;
  }

  /// Those that depend on the sizes of the inputs alone.
  std::vector<Condition> conditions() const {
    std::vector<Condition> found;
    const auto is_input = [&](const Dim& symbol) { return std::ranges::count(symbols_, symbol) > 0; };
    const auto note = [&](const Condition& condition) {
      if (found.size() < kMostConditions && std::ranges::all_of(condition.difference().symbols(), is_input) &&
          std::ranges::count(found, condition) == 0)
        found.push_back(condition);
    };
    for_each_node(graph_.body(), [&](const Node& node) {
      if (node.types[0].dtype != DType::boolean || node.types[0].shape.product() != 1) return;
      if (const std::optional<Condition> condition = condition_of(node.result())) note(*condition);
    });
    for (const Condition& guard : input_guards(graph_)) {
      if (guard.relation() != Condition::Relation::zero) note(guard);
    }
    return found;
  }

  /// The allowed sizes that are nearest to each other across the condition, or else any on either side.
  void add_both_sides(const Condition& condition) {
    const Truth here = evaluate(condition, usual_);
    for (const Dim& symbol : condition.difference().symbols()) {
      for (const int64_t direction : {1, -1}) {
        if (add_nearest_change(condition, here, symbol, direction)) return;
      }
    }
    if (std::ranges::count(graph_.body().guards, condition) > 0) return;
    std::vector<Condition> other_side = further_;
    other_side.push_back(here == Truth::yes ? negation(condition) : condition);
    for (const double share : {0.0, 1.0}) {
      const std::optional<Bindings> found = choose_sizes_near(graph_, grown(usual_, symbols_, share), other_side);
      if (found) return add_boundary(*found);
    }
  }

  bool add_nearest_change(const Condition& condition, Truth here, const Dim& symbol, int64_t direction) {
    Bindings last = usual_;
    bool has_changed = false;
    int64_t value = usual_.evaluate(symbol) + direction;
    for (int64_t step = 0; step < kLongestWalk && value > 0 && symbol.range().contains(value);
         ++step, value += direction) {
      const Bindings sizes = with(usual_, symbol, value);
      const bool differs = evaluate(condition, sizes) != here;
      if (differs && !std::exchange(has_changed, true)) add_boundary(last);
      if (!is_allowed(sizes)) continue;
      if (has_changed) {
        add_boundary(sizes);
        break;
      }
      last = sizes;
    }
    return has_changed;
  }

  /// A path that no check takes is not verified at all, so a boundary gets a wider budget.
  void add_boundary(const Bindings& sizes) {
    const Cost usual = cost_at(graph_, usual_);
    const Cost budget{std::max(8 * kBudget.work, 2 * usual.work),
                      std::max(2 * kBudget.largest_tensor, 2 * usual.largest_tensor)};
    if (is_affordable(sizes, budget)) add("boundary", sizes);
  }

  const Program& program_;
  const Graph& graph_;
  const std::vector<Condition>& further_;
  Shape symbols_;
  Bindings usual_;
  std::vector<PlannedSizes> plan_;
};

}  // namespace

std::vector<PlannedSizes> plan_sizes(const Program& program, const std::vector<Condition>& further) {
  std::optional<Bindings> usual = choose_sizes(program, SizeChoice::usual, further);
  if (!usual) return {{"default", {}}};
  return Planner(program, further, std::move(*usual)).plan();
}

}  // namespace transom
