#include "formats/coreml/reader.h"

#include <algorithm>

#include "formats/coreml/program/read/reader.h"
#include "formats/coreml/network/reader.h"
#include "formats/coreml/network/rules.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/rules/rules.h"

namespace transom::coreml {

namespace {

template <class Read>
auto at_fixed_shapes(Read read) {
  return [read](const std::vector<Ints>& shapes) -> std::optional<Program> {
    InputRequests requests;
    for (const Ints& shape : shapes)
      requests.inputs.push_back({.shape = std::vector<AxisSpec>(shape.begin(), shape.end())});
    try {
      return read(requests);
    } catch (const Error&) {
      return std::nullopt;
    }
  };
}

}  // namespace

BrokenModel::BrokenModel(const Error& error, bool is_ml_program, std::vector<Violation> broken)
    : Error(fmt::format("{}\nThe file breaks these rules:{}", error.what(), TextBlock::of(broken))),
      cause(error.what()),
      is_program(is_ml_program),
      violations(std::move(broken)) {}

bool BrokenModel::is_malformed() const {
  constexpr int kRuleOfOrder = 73;
  return std::ranges::any_of(violations,
                             [](const Violation& broken) { return broken.rule == 0 || broken.rule == kRuleOfOrder; });
}

Contents read(const StoredModel& stored, const InputRequests& requests) {
  const Container container = open_container(stored);
  Contents contents{container.is_program()};
  try {
    if (contents.is_program) {
      const auto model = std::make_shared<const MilModel>(decode_program(container));
      contents.violations = check_rules(*model);
      contents.program = mil::read(*model, requests);
      contents.read_for_shapes =
          at_fixed_shapes([model](const InputRequests& fixed) { return mil::read(*model, fixed); });
    } else {
      const nn::Network network(container);
      contents.violations = nn::check_structure(network);
      contents.program = nn::read(network, requests, contents.violations);
      contents.read_for_shapes = at_fixed_shapes([container](const InputRequests& fixed) {
        std::vector<Violation> unused;
        return nn::read(nn::Network(container), fixed, unused);
      });
    }
  } catch (const Error& error) {
    if (contents.violations.empty()) throw;
    throw BrokenModel(error, contents.is_program, contents.violations);
  }
  return contents;
}

}  // namespace transom::coreml
