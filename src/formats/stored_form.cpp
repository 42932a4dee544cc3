#include "formats/stored_form.h"

#include "formats/coreml/program/package.h"
#include "ir/ops/sources.h"

namespace transom {
namespace {

/// `unread` holds the constants that no op has read yet.
void add_block(const coreml::Block& block, std::map<std::string, Tensor>& unread, StoredForm& stored) {
  for (const coreml::Operation& op : block.operations) {
    const std::string name = op.outputs.empty() ? "" : op.outputs[0].name;
    if (op.type == "const" && op.value.rank() > 0 && op.value.size() > 0) unread[name] = op.value;
    if (!op.outputs.empty() && op.outputs[0].type.dtype == coreml::MilDType::fp32) stored.float32_ops.insert(name);
    for (const auto& [parameter, operands] : op.inputs) {
      for (const std::string& operand : operands) {
        if (const auto entry = unread.extract(operand))
          stored.weights.push_back(
              {Location{op.type, name}.str(), Type::of(entry.mapped()), entry.mapped().byte_size()});
      }
    }
    for (const coreml::Block& inner : op.blocks) add_block(inner, unread, stored);
  }
}

}  // namespace

StoredForm stored_form(const std::filesystem::path& path, const ModelFile& file) {
  StoredForm stored;
  if (file.format == Format::coreml) {
    std::map<std::string, Tensor> unread;
    add_block(coreml::decode_program(coreml::open_container(find_model(path).stored)).main, unread, stored);
    return stored;
  }
  std::vector<bool> seen(file.program.graph.value_count());
  for_each_node(file.program.graph.body(), [&](const Node& node) {
    for (const Value input : node.inputs) {
      const Tensor* tensor = constant_of(input);
      if (tensor == nullptr || seen[input.id()]) continue;
      seen[input.id()] = true;
      stored.weights.push_back({node.describe(), input.type(), tensor->byte_size()});
    }
  });
  return stored;
}

}  // namespace transom
