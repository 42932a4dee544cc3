#include "formats/coreml/program/stored_weights.h"

#include "formats/coreml/pipeline/pipeline.h"
#include "formats/coreml/program/package.h"

namespace transom::coreml {
namespace {

/// `unread` holds the constants that no op has read yet.
void add_block(const Block& block, std::map<std::string, Tensor>& unread, std::vector<StoredWeight>& stored) {
  for (const Operation& op : block.operations) {
    const std::string name = op.outputs.empty() ? "" : op.outputs[0].name;
    if (op.type == "const" && op.value.rank() > 0 && op.value.size() > 0) unread[name] = op.value;
    for (const auto& [parameter, operands] : op.inputs) {
      for (const std::string& operand : operands) {
        if (const auto entry = unread.extract(operand))
          stored.push_back({Location{op.type, name}.str(), Type::of(entry.mapped()), entry.mapped().byte_size()});
      }
    }
    for (const Block& inner : op.blocks) add_block(inner, unread, stored);
  }
}

}  // namespace

std::vector<StoredWeight> stored_weights(const StoredModel& model) {
  std::vector<StoredWeight> stored;
  std::map<std::string, Tensor> unread;
  for (const StoredModel& stage : stages_of(model)) {
    if (holds_program(stage)) add_block(decode_program(open_container(stage)).main, unread, stored);
  }
  return stored;
}

}  // namespace transom::coreml
