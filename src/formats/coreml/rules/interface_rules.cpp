#include "formats/coreml/rules/interface_rules.h"

#include <algorithm>
#include <set>

#include "formats/coreml/rules/names.h"
#include "support/error.h"

namespace transom::coreml {

std::vector<Violation> check_flexible_inputs(const Description& description) {
  std::vector<Violation> found;
  std::multiset<size_t> lengths;
  const auto ranged = std::ranges::find_if(description.inputs, &Feature::is_ranged);
  for (const Feature& input : description.inputs) {
    const size_t length = input.enumerated_shapes.size();
    if (length > kMostEnumeratedShapes)
      found.push_back({rule::kFewEnumeratedShapes, fmt::format("\"{}\" has too many enumerated shapes", input.name)});
    if (length > 1) lengths.insert(length);
    if (ranged == description.inputs.end()) continue;
    if (length > 1) {
      found.push_back({rule::kNoListsBesideRanges,
                       fmt::format("\"{}\" has enumerated shapes and \"{}\" a range, which do not mix; give both "
                                   "a range, or both a list",
                                   input.name, ranged->name)});
    } else if (!description.states.empty() && input.ranges.empty()) {
      found.push_back(
          {rule::kRangesBesideState,
           fmt::format("\"{}\" has no range, beside a state and the range of \"{}\"", input.name, ranged->name)});
    }
  }
  if (lengths.size() > 1 && (description.version < kIos18 || *lengths.begin() != *lengths.rbegin()))
    found.push_back({rule::kOneEnumeratedInput,
                     "several inputs can only have enumerated shapes from iOS 18, and then as many each"});
  return found;
}

}  // namespace transom::coreml
