#include "formats/coreml/program/stored_form.h"

#include "formats/coreml/program/package.h"

namespace transom::coreml {
namespace {

/// `unread` holds the constants that no op has read yet.
void add_block(const Block& block, std::map<std::string, Tensor>& unread, StoredForm& stored) {
  for (const Operation& op : block.operations) {
    const std::string name = op.outputs.empty() ? "" : op.outputs[0].name;
    if (op.type == "const" && op.value.rank() > 0 && op.value.size() > 0) unread[name] = op.value;
    if (!op.outputs.empty() && op.outputs[0].type.dtype == MilDType::fp32) stored.float32_ops.insert(name);
    for (const auto& [parameter, operands] : op.inputs) {
      for (const std::string& operand : operands) {
        if (const auto entry = unread.extract(operand))
          stored.weights.push_back(
              {Location{op.type, name}.str(), Type::of(entry.mapped()), entry.mapped().byte_size()});
      }
    }
    for (const Block& inner : op.blocks) add_block(inner, unread, stored);
  }
}

}  // namespace

StoredForm stored_form(const StoredModel& model) {
  StoredForm stored;
  std::map<std::string, Tensor> unread;
  add_block(decode_program(open_container(model)).main, unread, stored);
  return stored;
}

}  // namespace transom::coreml
