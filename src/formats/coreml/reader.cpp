#include "formats/coreml/reader.h"

#include <algorithm>

#include "formats/coreml/network/reader.h"
#include "formats/coreml/network/rules.h"
#include "formats/coreml/pipeline/pipeline.h"
#include "formats/coreml/program/device_program.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/program/read/reader.h"
#include "formats/coreml/rules/names.h"
#include "formats/coreml/rules/rules.h"

namespace transom::coreml {

ModelFile read(const StoredModel& stored, const InputRequests& requests) {
  if (is_pipeline(stored)) return read_pipeline(stored, requests);
  const Container container = open_container(stored);
  ModelFile contents;
  try {
    if (container.is_program()) {
      const auto model = std::make_shared<const MilModel>(decode_program(container, requests.function));
      contents.functions = model->functions;
      contents.metadata = model->metadata;
      contents.version = ios_of_version(std::clamp(model->version, kIos15, kIos26));
      contents.violations = check_rules(*model);
      contents.device_program = [model] { return device_program(*model); };
      contents.program = mil::read(*model, requests);
      contents.read_for_shapes =
          at_fixed_shapes([model](const InputRequests& fixed) { return mil::read(*model, fixed); });
    } else {
      const nn::Network network(container);
      contents.metadata = network.description.metadata;
      contents.violations = nn::check_structure(network);
      contents.program = nn::read(network, requests, contents.violations);
      contents.read_for_shapes = at_fixed_shapes([container](const InputRequests& fixed) {
        std::vector<Violation> unused;
        return nn::read(nn::Network(container), fixed, unused);
      });
    }
  } catch (const Error& error) {
    if (contents.violations.empty()) throw;
    const auto leaves_no_graph = [](const Violation& broken) {
      return broken.rule == rule::kWellFormed || broken.rule == rule::kLayersInOrder;
    };
    throw BrokenModel(error, contents.violations, std::ranges::any_of(contents.violations, leaves_no_graph));
  }
  return contents;
}

}  // namespace transom::coreml
