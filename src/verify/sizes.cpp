#include "verify/sizes.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/error.h"

namespace transom {
namespace {

/// For a symbol whose file names no default.
constexpr int64_t kArbitraryDefault = 8;
/// How far from its starting point the search for one symbol goes.
constexpr int64_t kReach = 1024;
constexpr int64_t kAwkwardReach = 64;
constexpr int kMostSteps = 200'000;

class Search {
 public:
  Search(const Program& program, SizeChoice choice)
      : program_(program), choice_(choice), symbols_(input_symbols(program.graph)) {}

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
      return std::ranges::none_of(program_.graph.body().guards,
                                  [&](const Condition& guard) { return bound.evaluate(guard) == Truth::no; });
    } catch (const Error&) {
      return false;  // A guard divides by zero at these sizes.
    }
  }

  Ints candidates(const Bindings& bound, const Dim& symbol) const {
    const Range range{std::clamp<int64_t>(1, symbol.range().lowest, symbol.range().highest), symbol.range().highest};
    const int64_t usual = program_.signature.default_sizes.find(symbol).value_or(
        std::clamp(kArbitraryDefault, range.lowest, range.highest));
    const int64_t start = choice_ == SizeChoice::smallest ? range.lowest : usual;
    Ints values{start};
    for (int64_t distance = 1; distance <= kReach; ++distance) {
      if (distance <= start - range.lowest) values.push_back(start - distance);
      if (distance <= range.highest - start) values.push_back(start + distance);
    }
    if (choice_ != SizeChoice::awkward) return values;
    std::ranges::stable_sort(values, {}, [&](int64_t value) {
      const bool seen = value == usual || value == range.lowest ||
                        std::ranges::any_of(symbols_, [&](const Dim& other) { return bound.find(other) == value; });
      return std::tuple(seen, std::abs(value - usual) > kAwkwardReach, std::countr_zero(static_cast<uint64_t>(value)));
    });
    return values;
  }

  const Program& program_;
  SizeChoice choice_;
  Shape symbols_;
  int steps_left_ = kMostSteps;
};

}  // namespace

std::optional<Bindings> choose_sizes(const Program& program, SizeChoice choice, const Bindings& given) {
  return Search(program, choice).extend(given, 0);
}

}  // namespace transom
