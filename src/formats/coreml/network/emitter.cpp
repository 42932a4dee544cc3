#include "formats/coreml/network/emitter.h"

#include <utility>

#include "formats/coreml/network/write_layers.h"
#include "ir/ops/sources.h"
#include "support/error.h"
#include "tensor/cast.h"

namespace transom::coreml::nn {
namespace {

/// The mapping of ranks that adds no axes.
Record network_of(std::string_view field, const std::vector<Record>& layers) {
  Record network(field);
  for (const Record& layer : layers) network.message(layer);
  network.flag("arrayInputShapeMapping", true).flag("imageInputShapeMapping", true);
  return network;
}

}  // namespace

Record Emitter::emit_network() {
  const Graph& graph = program_.graph;
  for (const Value input : graph.inputs()) learn_from(names_[input], input.shape());
  emit_nodes(graph.body());
  // A device needs each output to have a layer of its own, and each input a user.
  const Record identity = Record("activation").message(Record("linear").real("alpha", 1));
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Name made = blob(graph.outputs()[i]);
    if (made != program_.signature.outputs[i]) add_layer(identity, {made}, {program_.signature.outputs[i]});
  }
  for (const Name& input : program_.signature.inputs) {
    if (!consumed_.contains(input)) step(identity, {input});
  }
  std::ranges::move(layers_, std::back_inserter(constants_));
  return network_of("network", constants_);
}

void Emitter::emit_nodes(const Region& region) {
  for (const Node* node : region.nodes) {
    with_context([&] { return node->describe(); }, [&] { emit_layer(*this, *node); });
    if (!node->op.definition().defines_sizes) continue;
    for (const Value result : node->results()) learn_from(names_[result], result.shape());
  }
}

Record Emitter::nested_network(std::string_view field, const Region& region, const Names& parameters,
                               const Names& results) {
  std::vector<Record> outer = std::exchange(layers_, {});
  for (size_t i = 0; i < parameters.size(); ++i) names_.alias(region.parameters[i], parameters[i]);
  in_region([&] {
    for (size_t i = 0; i < parameters.size(); ++i) learn_from(parameters[i], region.parameters[i].shape());
    emit_nodes(region);
  });
  // A result may be a parameter that the copy of another result overwrites.
  Names values = blobs(region.results);
  for (Name& value : values) {
    if (std::ranges::count(results, value) > 0) value = step(Record("copy"), {value});
  }
  for (size_t i = 0; i < results.size(); ++i) copy(values[i], results[i]);
  return network_of(field, std::exchange(layers_, std::move(outer)));
}

Emitter::Name Emitter::blob(Value value) {
  const Tensor* tensor = constant_of(value);
  if (tensor != nullptr && names_[value].empty()) add_constant(names_.define(value), *tensor);
  return names_[value];
}

Emitter::Names Emitter::blobs(const Values& values) {
  Names names;
  for (const Value value : values) names.push_back(blob(value));
  return names;
}

void Emitter::add_layer(const Record& parameters, const Names& inputs, const Names& outputs) {
  Name name = outputs.empty() ? Name(parameters.name()) : outputs[0];
  while (!layer_names_.insert(name).second) name = names_.temporary(parameters.name());
  Record& layer = layers_.emplace_back("layers");
  layer.text("name", name);
  for (const Name& input : inputs) layer.text("input", input);
  for (const Name& output : outputs) layer.text("output", output);
  layer.message(parameters);
  consumed_.insert(inputs.begin(), inputs.end());
  if (field_number("layers", parameters.name()) >= kFirstIos14LayerKind) need_ios14();
}

Emitter::Name Emitter::step(const Record& parameters, const Names& inputs) {
  Name name = names_.temporary(parameters.name());
  add_layer(parameters, inputs, {name});
  return name;
}

void Emitter::finish(const Node& node, const Record& parameters, const Names& inputs) {
  add_layer(parameters, inputs, {names_.define(node.result())});
}

void Emitter::declare_rank(int rank) {
  for (const std::string_view field : {"inputTensor", "outputTensor"})
    layers_.back().message(Record(field).integer("rank", rank));
}

/// Every blob is a float of rank 1 or more.
void Emitter::add_constant(const Name& name, const Tensor& value) {
  check(is_exact_as_float(value), "an integer is beyond 2^24, which floats cannot hold");
  const Ints shape = value.rank() == 0 ? Ints{1} : value.shape();
  add_layer(Record("loadConstantND").integers("shape", shape).weights("data", value), {}, {name});
  constants_.push_back(std::move(layers_.back()));
  layers_.pop_back();
}

Emitter::Name Emitter::emit_literal(const Tensor& value) {
  Name name = names_.temporary("constant");
  add_constant(name, value);
  return name;
}

Emitter::Name Emitter::emit_shape(const Name& tensor, int /*rank*/) { return step(Record("getShape"), {tensor}); }

Emitter::Name Emitter::emit_element(const Name& vector, int64_t index) {
  return step(Record("gather"), {vector, emit_constant({index})});
}

Emitter::Name Emitter::emit_binary(BinaryFn fn, const Name& x, const Name& y, bool /*nonnegative*/) {
  return step(Record(binary_layer(fn)), {x, y});
}

Emitter::Name Emitter::emit_concat(const Names& parts, int /*length*/) { return step(Record("concatND"), parts); }

}  // namespace transom::coreml::nn
