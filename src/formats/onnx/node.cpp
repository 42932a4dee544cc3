#include "formats/onnx/node.h"

#include <algorithm>

#include "formats/onnx/schema.h"

namespace transom::onnx {

OnnxNode::OnnxNode(Builder& builder, const ProtoReader& proto, Values inputs, TensorSource& tensors,
                   SubgraphReader read_subgraph)
    : b(builder),
      type_(proto.bytes(node::kOpType)),
      inputs_(std::move(inputs)),
      tensors_(tensors),
      read_subgraph_(read_subgraph) {
  for (ProtoReader& entry : proto.messages(node::kAttribute)) {
    const std::string_view name = entry.bytes(attribute::kName);
    unread_.insert(name);
    attributes_[name] = std::move(entry);
  }
}

Value OnnxNode::input(size_t index) const {
  const Value value = optional_input(index);
  check(static_cast<bool>(value), "input {} is missing", index);
  return value;
}

Ints OnnxNode::input_integers(size_t index) const {
  const std::optional<Shape> sizes = sizes_of(input(index));
  if (!sizes) fail("input {} must be constant integers", index);
  return sizes->values();
}

double OnnxNode::input_number(size_t index) const {
  const std::optional<double> number = scalar_of(input(index));
  if (!number) fail("input {} must be a constant number", index);
  return *number;
}

const ProtoReader* OnnxNode::look_up(std::string_view name) {
  unread_.erase(name);
  const auto found = attributes_.find(name);
  return found == attributes_.end() ? nullptr : &found->second;
}

const ProtoReader& OnnxNode::required(std::string_view name) {
  const ProtoReader* found = look_up(name);
  if (found == nullptr) fail("the attribute {} is missing", name);
  return *found;
}

int64_t OnnxNode::integer(std::string_view name, int64_t fallback) {
  return has(name) ? required(name).integer(attribute::kI) : fallback;
}

Ints OnnxNode::integers(std::string_view name, Ints fallback) {
  return has(name) ? required(name).integers(attribute::kInts) : std::move(fallback);
}

double OnnxNode::real(std::string_view name, double fallback) {
  if (!has(name)) return fallback;
  const std::vector<float> values = required(name).floats(attribute::kF);
  return values.empty() ? 0 : values.back();
}

std::string_view OnnxNode::text(std::string_view name, std::string_view fallback) {
  return has(name) ? required(name).bytes(attribute::kS) : fallback;
}

size_t OnnxNode::choice(std::string_view name, std::span<const std::string_view> choices) {
  const std::string_view given = text(name, choices[0]);
  const auto found = std::ranges::find(choices, given);
  check(found != choices.end(), "{} \"{}\" is not supported", name, given);
  return found - choices.begin();
}

Tensor OnnxNode::tensor(std::string_view name) { return tensors_.read(required(name).message(attribute::kT)); }

Values OnnxNode::run_subgraph(std::string_view name, const Values& inputs) {
  return read_subgraph_(required(name).message(attribute::kG), inputs);
}

void OnnxNode::expect_default(std::string_view name, int64_t value) {
  check(integer(name, value) == value, "{} = {} is not supported", name, integer(name, value));
}

void OnnxNode::expect_all_read() const {
  if (!unread_.empty()) fail("the attribute {} is not supported", *unread_.begin());
}

}  // namespace transom::onnx
