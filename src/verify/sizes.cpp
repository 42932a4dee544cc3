#include "verify/sizes.h"

#include <algorithm>
#include <bit>
#include <set>
#include <tuple>
#include <unordered_map>

#include "runtime/executor.h"
#include "support/error.h"
#include "support/hash.h"

namespace transom {
namespace {

/// For a symbol whose file names no default.
constexpr int64_t kArbitraryDefault = 8;
/// How far from its starting point the search for one symbol goes.
constexpr int64_t kReach = 1024;
constexpr int64_t kAwkwardReach = 64;
constexpr int kMostSteps = 1'000'000;

class Search {
 public:
  /// The search for each symbol starts from its value in `aim`.
  Search(const Graph& graph, const Bindings& aim, SizeChoice choice, std::vector<Condition> guards)
      : aim_(aim), choice_(choice), symbols_(input_symbols(graph)), guards_(std::move(guards)) {}

  std::optional<Bindings> extend(const Bindings& bound, size_t next) {
    if (--steps_left_ < 0 || !may_hold(bound)) return std::nullopt;
    if (next == symbols_.size()) return bound;
    if (bound.find(symbols_[next])) return extend(bound, next + 1);
    for (const int64_t value : candidates(bound, symbols_[next])) {
      Bindings trial = bound;
      trial.bind(symbols_[next], value);
      if (auto found = extend(trial, next + 1)) return found;
    }
    return std::nullopt;
  }

 private:
  bool may_hold(const Bindings& bound) const {
    try {
      return std::ranges::none_of(guards_, [&](const Condition& guard) { return bound.evaluate(guard) == Truth::no; });
    } catch (const Error&) {
      return false;  // A guard divides by zero at these sizes.
    }
  }

  /// Narrowed by the guards that bound the symbol alone. Their canonical form has a coefficient of 1 or -1.
  Range range_of(const Dim& symbol) const {
    Range range{std::clamp<int64_t>(1, symbol.range().lowest, symbol.range().highest), symbol.range().highest};
    for (const Condition& guard : guards_) {
      const std::optional<Affine> form = as_affine(guard.difference());
      if (!form || form->symbol != symbol || guard.relation() == Condition::Relation::nonzero) continue;
      const int64_t edge = (Dim(form->offset) * -form->scale).value();
      if (form->scale > 0) range.lowest = std::max(range.lowest, edge);
      if (form->scale < 0 || guard.relation() == Condition::Relation::zero)
        range.highest = std::min(range.highest, edge);
    }
    return range;
  }

  Ints candidates(const Bindings& bound, const Dim& symbol) const {
    const Range range = range_of(symbol);
    if (range.lowest > range.highest) return {};
    const int64_t usual = std::clamp(aim_.find(symbol).value_or(kArbitraryDefault), range.lowest, range.highest);
    const int64_t start = choice_ == SizeChoice::smallest ? range.lowest : usual;
    Ints values{start};
    for (int64_t distance = 1; distance <= kReach; ++distance) {
      if (distance <= start - range.lowest) values.push_back(start - distance);
      if (distance <= range.highest - start) values.push_back(start + distance);
    }
    if (choice_ != SizeChoice::awkward) return values;
    std::set<int64_t> seen{usual, range.lowest};
    for (const Dim& other : symbols_) seen.insert(bound.find(other).value_or(usual));
    std::ranges::stable_sort(values, {}, [&](int64_t value) {
      return std::tuple(seen.contains(value), std::abs(value - usual) > kAwkwardReach,
                        std::countr_zero(static_cast<uint64_t>(value)));
    });
    return values;
  }

  const Bindings& aim_;
  SizeChoice choice_;
  Shape symbols_;
  std::vector<Condition> guards_;
  int steps_left_ = kMostSteps;
};

/// The awkward one has the most odd sizes. If none has any it is the smallest, and so not checked again.
std::optional<Bindings> choose_enumerated(const Program& program, SizeChoice choice,
                                          const std::vector<Condition>& guards, const Bindings& given) {
  const Shape symbols = input_symbols(program.graph);
  std::vector<Bindings> options = program.signature.enumerated_sizes;
  std::erase_if(options, [&](const Bindings& sizes) {
    return std::ranges::any_of(guards, [&](const Condition& guard) { return sizes.evaluate(guard) == Truth::no; }) ||
           std::ranges::any_of(symbols, [&](const Dim& symbol) {
             return given.find(symbol).value_or(sizes.evaluate(symbol)) != sizes.evaluate(symbol);
           });
  });
  const auto cost = [&](const Bindings& sizes) {
    const auto is_favoured = [&](const Dim& symbol) {
      if (choice == SizeChoice::usual) return program.signature.default_sizes.find(symbol) == sizes.evaluate(symbol);
      return choice == SizeChoice::awkward && sizes.evaluate(symbol) % 2 == 1;
    };
    return std::pair(-std::ranges::count_if(symbols, is_favoured), sizes.evaluate(symbols.product()));
  };
  return options.empty() ? std::nullopt : std::optional(*std::ranges::min_element(options, {}, cost));
}

}  // namespace

std::optional<Bindings> choose_sizes(const Program& program, SizeChoice choice, const std::vector<Condition>& further,
                                     const Bindings& given) {
  std::vector<Condition> guards = further;
  guards.insert(guards.end(), program.graph.body().guards.begin(), program.graph.body().guards.end());
  if (!program.signature.enumerated_sizes.empty()) return choose_enumerated(program, choice, guards, given);
  return Search(program.graph, program.signature.default_sizes, choice, std::move(guards)).extend(given, 0);
}

std::optional<Bindings> choose_sizes_near(const Graph& graph, const Bindings& aim, std::vector<Condition> further) {
  further.insert(further.end(), graph.body().guards.begin(), graph.body().guards.end());
  return Search(graph, aim, SizeChoice::usual, std::move(further)).extend({}, 0);
}

Bindings sizes_of_samples(const Program& program, const std::vector<std::optional<Tensor>>& samples) {
  Bindings sizes;
  for (size_t i = 0; i < samples.size(); ++i) {
    if (samples[i]) match_input(program.signature.inputs[i], program.graph.inputs()[i].type(), *samples[i], sizes);
  }
  check_guards(program.graph.body(), sizes);
  return sizes;
}

std::optional<Bindings> choose_unguarded_sizes(const Program& program, SizeChoice choice) {
  if (!program.signature.enumerated_sizes.empty()) return std::nullopt;
  return Search(program.graph, program.signature.default_sizes, choice, {}).extend({}, 0);
}

std::vector<Condition> conditions_to_fit(const Graph& source, const Graph& other) {
  std::vector<Condition> conditions;
  std::unordered_map<Dim, Dim, MemberHash> meanings;
  const auto translate = [&](const Dim& size) {
    return substitute(size, [&](const Dim& symbol) { return meanings.contains(symbol) ? meanings[symbol] : symbol; });
  };
  for (size_t i = 0; i < std::min(source.inputs().size(), other.inputs().size()); ++i) {
    const Shape& ours = source.inputs()[i].shape();
    const Shape& theirs = other.inputs()[i].shape();
    for (int axis = 0; axis < std::min(ours.rank(), theirs.rank()); ++axis) {
      if (const std::optional<Affine> form = as_affine(theirs[axis])) {
        const Dim value =
            meanings.try_emplace(form->symbol, floor_div(ours[axis] - form->offset, form->scale)).first->second;
        const Range range = form->symbol.range();
        conditions.push_back(less_equal(range.lowest, value));
        if (range.is_bounded()) conditions.push_back(less_equal(value, range.highest));
      }
      conditions.push_back(equal(ours[axis], translate(theirs[axis])));
    }
  }
  for (const Condition& guard : other.body().guards)
    conditions.emplace_back(translate(guard.difference()), guard.relation());
  return conditions;
}

}  // namespace transom
