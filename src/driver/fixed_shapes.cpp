// An app pads an input up to the next shape. So the shapes form a ladder, on which all sizes double together up to the
// ends of their ranges.

#include "driver/fixed_shapes.h"

#include <algorithm>
#include <bit>
#include <set>

#include "runtime/feed.h"
#include "support/error.h"
#include "support/text.h"
#include "verify/sizes.h"

namespace transom {
namespace {

constexpr int kRungs = 4;
/// What Core ML takes.
constexpr size_t kMostShapes = 128;

Bindings rung(const Shape& symbols, const Bindings& usual, int steps_from_top) {
  Bindings aim;
  for (const Dim& symbol : symbols) {
    const Range range = symbol.range();
    const auto rounded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(usual.evaluate(symbol))));
    const int64_t top = range.is_bounded() ? range.highest : rounded << (kRungs - 1);
    aim.bind(symbol, std::max({top >> steps_from_top, range.lowest, int64_t{1}}));
  }
  return aim;
}

}  // namespace

std::optional<std::string> choose_fixed_shapes(Program& program, const std::vector<NamedTensors>& samples) {
  const Shape symbols = input_symbols(program.graph);
  Signature& signature = program.signature;
  if (symbols.empty() || !signature.enumerated_sizes.empty()) return std::nullopt;

  std::map<Ints, Bindings> chosen;
  const auto add = [&](const std::optional<Bindings>& sizes) {
    if (sizes) chosen.emplace(sizes->evaluate(symbols), *sizes);
  };
  add(signature.default_sizes);
  for (const NamedTensors& sample : samples)
    add(choose_sizes(program, SizeChoice::usual, {}, sizes_of_samples(program, arrange(program, sample))));
  for (int step = 0; step < kRungs; ++step)
    add(choose_sizes_near(program.graph, rung(symbols, signature.default_sizes, step)));
  check(chosen.size() <= kMostShapes,
        "the Neural Engine needs a few fixed shapes, and the samples have {}; pad them to a few, and list those",
        chosen.size());

  std::vector<std::string> names;
  for (const auto& [values, sizes] : chosen) {
    signature.enumerated_sizes.push_back(sizes);
    names.push_back(sizes.describe(symbols));
  }
  return fmt::format(
      "The Neural Engine needs fixed shapes, so the model only takes these sizes: {}. To choose others, give "
      "enumerated shapes.",
      join(names, "; "));
}

}  // namespace transom
