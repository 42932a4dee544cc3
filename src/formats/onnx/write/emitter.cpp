#include "formats/onnx/write/emitter.h"

#include <algorithm>
#include <utility>

#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/write/write_ops.h"
#include "support/error.h"
#include "tensor/cast.h"

namespace transom::onnx {
namespace {

ProtoWriter describe(const Emitter::Port& port) {
  using namespace value_info;
  ProtoWriter shape;
  for (const Dim& size : port.type.shape) {
    shape.message(kDim, size.is_constant() ? ProtoWriter().integer(kDimValue, size.value())
                                           : ProtoWriter().bytes(kDimParam, size.str()));
  }
  const ProtoWriter tensor_type = ProtoWriter().integer(kElemType, dtype_code(port.type.dtype)).message(kShape, shape);
  return ProtoWriter().bytes(kName, port.name).message(kType, ProtoWriter().message(kTensorType, tensor_type));
}

void add_interface(ProtoWriter& encoded, std::string_view name, const std::vector<Emitter::Port>& inputs,
                   const std::vector<Emitter::Port>& outputs) {
  encoded.bytes(graph::kName, name);
  for (const Emitter::Port& input : inputs) encoded.message(graph::kInput, describe(input));
  for (const Emitter::Port& output : outputs) encoded.message(graph::kOutput, describe(output));
}

}  // namespace

Attributes& Attributes::add(std::string_view name, int64_t type, ProtoWriter value) {
  fields_.message(node::kAttribute, value.bytes(attribute::kName, name).integer(attribute::kType, type));
  return *this;
}

Attributes& Attributes::integer(std::string_view name, int64_t value) {
  return add(name, attribute::integer, ProtoWriter().integer(attribute::kI, value));
}

Attributes& Attributes::integers(std::string_view name, const Ints& values) {
  return add(name, attribute::integers, ProtoWriter().packed(attribute::kInts, values));
}

Attributes& Attributes::real(std::string_view name, double value) {
  return add(name, attribute::real, ProtoWriter().real(attribute::kF, static_cast<float>(value)));
}

Attributes& Attributes::text(std::string_view name, std::string_view value) {
  return add(name, attribute::text, ProtoWriter().bytes(attribute::kS, value));
}

Attributes& Attributes::texts(std::string_view name, std::initializer_list<std::string_view> values) {
  ProtoWriter list;
  for (const std::string_view value : values) list.bytes(attribute::kStrings, value);
  return add(name, attribute::texts, std::move(list));
}

Attributes& Attributes::graph(std::string_view name, const ProtoWriter& value) {
  return add(name, attribute::subgraph, ProtoWriter().message(attribute::kG, value));
}

Attributes& Attributes::domain(std::string_view name) {
  fields_.bytes(node::kDomain, name);
  return *this;
}

Emitter::Emitter(const Program& program, int opset, OutputFile* external, std::string external_name)
    : program_(program),
      opset_(opset),
      external_(external),
      external_name_(std::move(external_name)),
      names_(program.graph, program.signature) {}

ProtoWriter Emitter::emit_program() {
  const Signature& signature = program_.signature;
  std::vector<Port> inputs;
  for (size_t i = 0; i < signature.inputs.size(); ++i)
    inputs.push_back({signature.inputs[i], program_.graph.inputs()[i].type()});
  std::vector<Port> outputs = emit_region(program_.graph.body(), signature.inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].name != signature.outputs[i]) emit_node("Identity", {outputs[i].name}, {signature.outputs[i]});
    outputs[i].name = signature.outputs[i];
  }
  add_interface(nodes_.append(initializers_), "main", inputs, outputs);
  return std::move(nodes_);
}

std::vector<Emitter::Port> Emitter::emit_region(const Region& region, const Names& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    names_.alias(region.parameters[i], arguments[i]);
    learn_from(arguments[i], region.parameters[i].shape());
  }
  for (const Node* node : region.nodes) {
    emit_op(*this, *node);
    if (!node->op.definition().defines_sizes) continue;
    for (const Value result : node->results()) learn_from(names_[result], result.shape());
  }
  std::vector<Port> results;
  for (const Value result : region.results) results.push_back({names_[result], result.type()});
  return results;
}

ProtoWriter Emitter::subgraph(const std::vector<Port>& inputs, FunctionRef<std::vector<Port>()> body) {
  ProtoWriter outer = std::exchange(nodes_, {});
  std::vector<Port> outputs;
  in_region([&] { outputs = body(); });
  // A graph cannot return a value of the graph around it.
  for (Port& output : outputs) output.name = step("Identity", {output.name});
  add_interface(nodes_, names_.temporary("graph"), inputs, outputs);
  return std::exchange(nodes_, std::move(outer));
}

Emitter::Names Emitter::operands(const Node& node) const {
  Names operands;
  for (const Value input : node.inputs) operands.push_back(names_[input]);
  return operands;
}

void Emitter::emit_node(std::string_view type, const Names& inputs, const Names& outputs,
                        const Attributes& attributes) {
  ProtoWriter encoded;
  for (const Name& input : inputs) encoded.bytes(node::kInput, input);
  for (const Name& output : outputs) encoded.bytes(node::kOutput, output);
  nodes_.message(graph::kNode,
                 encoded.bytes(node::kName, outputs.back()).bytes(node::kOpType, type).append(attributes.fields()));
}

void Emitter::finish(const Node& node, std::string_view type, const Names& inputs, const Attributes& attributes) {
  emit_node(type, inputs, {names_.define(node.result())}, attributes);
}

Emitter::Name Emitter::step(std::string_view type, const Names& inputs, const Attributes& attributes) {
  Name result = names_.temporary(type);
  emit_node(type, inputs, {result}, attributes);
  return result;
}

void Emitter::emit_with_axes(std::string_view type, const Name& x, const Ints& axes, const Name& result) {
  const int input_since = type.starts_with("Reduce") && type != "ReduceSum" ? 18 : 13;
  if (opset_ >= input_since) return emit_node(type, {x, emit_constant(axes)}, {result});
  emit_node(type, {x}, {result}, Attributes().integers("axes", axes));
}

void Emitter::add_initializer(const Name& name, const Tensor& value, int bits) {
  initializers_.message(graph::kInitializer, encode_tensor(name, value, external_, external_name_, bits));
}

Emitter::Name Emitter::emit_literal(const Tensor& value) {
  Name name = names_.temporary("constant");
  add_initializer(name, value);
  return name;
}

Emitter::Name Emitter::scalar(DType dtype, double value) { return literal(tensor_of(dtype, {}, {value})); }

Emitter::Name Emitter::emit_shape(const Name& tensor, int /*rank*/) { return step("Shape", {tensor}); }

Emitter::Name Emitter::emit_element(const Name& vector, int64_t index) {
  return step("Gather", {vector, emit_constant({index})});
}

Emitter::Name Emitter::emit_concat(const Names& parts, int /*length*/) {
  return step("Concat", parts, Attributes().integer("axis", 0));
}

Emitter::Name Emitter::emit_binary(BinaryFn fn, const Name& x, const Name& y, bool nonnegative) {
  if (opset_ < kIntegerExtremesSince && (fn == BinaryFn::min || fn == BinaryFn::max))
    return step("Where", {step(fn == BinaryFn::min ? "Less" : "Greater", {x, y}), x, y});
  if (fn != BinaryFn::floor_div) return step(std::ranges::find(binary_names(), fn, &BinaryName::fn)->name, {x, y});
  // Div rounds toward zero.
  return step("Div", {nonnegative ? x : step("Sub", {x, step("Mod", {x, y})}), y});
}

}  // namespace transom::onnx
