#include "formats/torch/state.h"

#include <algorithm>

#include "base/error.h"

namespace transom::torch {

void expect_no_state(const Graph& probe, std::span<const Value> probed, const std::set<std::string>& names) {
  const std::vector<int> uses = count_uses(probe);
  check(std::ranges::none_of(probed, [&](Value x) { return uses[x.id()] > 0; }), "{}", state_refusal(names));
}

std::string state_refusal(const std::set<std::string>& names) {
  return fmt::format(
      "the model keeps state between calls, in {}, which is not supported; pass it in and return it instead",
      join(names));
}

std::string dropped_updates_warning(const std::set<std::string>& names) {
  return fmt::format(
      "The model updates {} of its buffers, such as \"{}\", and these updates are dropped. If it is in training mode "
      "by "
      "accident, its batch norms use each batch's own statistics: call model.eval() before exporting.",
      names.size(), printable(*names.begin()));
}

std::string changed_input_warning(std::string_view input) {
  return fmt::format(
      "The model changes {} in place. The outputs take that into account, but the caller's array is left alone.",
      printable(input));
}

}  // namespace transom::torch
