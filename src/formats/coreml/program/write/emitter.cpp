#include "formats/coreml/program/write/emitter.h"

#include <algorithm>
#include <utility>

#include "export/integer_range.h"
#include "formats/coreml/names.h"
#include "formats/coreml/program/write/write_ops.h"
#include "ir/ops/ops.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"

namespace transom::coreml {
namespace {

std::vector<std::string_view> with_keywords(std::vector<std::string_view> names) {
  names.insert(names.end(), reserved_words().begin(), reserved_words().end());
  return names;
}

const MilType kOneSize{MilDType::int32, {1}};

/// Whether the node's result is of a narrow integer type, held in int32, and may have left that type's range.
bool needs_wrapping(const Node& node) {
  const DType dtype = node.types[0].dtype;
  return is_integer(dtype) && byte_width(dtype) < 4 && !node.inputs.empty() && node.regions.empty() &&
         !only_moves_data(node.op);
}

}  // namespace

MilType mil_type(const Type& type) {
  MilType result{storage_of(type.dtype), {}};
  for (const Dim& size : type.shape) result.shape.push_back(size.constant().value_or(kUnknown));
  return result;
}

Emitter::Call& Emitter::Call::bind_all(std::string_view parameter, Names names) {
  out_.consumed_.insert(names.begin(), names.end());
  op_.inputs[std::string(parameter)] = std::move(names);
  return *this;
}

Emitter::Call& Emitter::Call::operands(const Node& node, std::initializer_list<std::string_view> parameters) {
  for (size_t i = 0; i < node.inputs.size(); ++i) bind(parameters.begin()[i], out_.names_[node.inputs[i]]);
  return *this;
}

Emitter::Call& Emitter::Call::integer(std::string_view parameter, int64_t value) {
  return bind(parameter, out_.literal(integer_tensor(DType::i64, {}, {value})));
}

Emitter::Call& Emitter::Call::flag(std::string_view parameter, bool value) {
  return number(parameter, DType::boolean, value ? 1 : 0);
}

Emitter::Call& Emitter::Call::flags(std::string_view parameter, const Ints& values) {
  return bind(parameter, out_.literal(integer_tensor(DType::boolean, {std::ssize(values)}, values)));
}

Emitter::Call& Emitter::Call::number(std::string_view parameter, DType dtype, double value) {
  return bind(parameter, out_.literal(tensor_of(dtype, {}, {value})));
}

Emitter::Call& Emitter::Call::text(std::string_view parameter, std::string_view value) {
  Name& name = out_.texts_[std::string(value)];
  if (name.empty()) {
    name = out_.names_.temporary(value);
    out_.constants_.push_back(
        {.type = "const", .outputs = {{name, {MilDType::string, {}}}}, .text = std::string(value)});
  }
  return bind(parameter, name);
}

Emitter::Call& Emitter::Call::block(Block inner) {
  op_.blocks.push_back(std::move(inner));
  return *this;
}

void Emitter::Call::finish(const Node& node, std::vector<Variable> unused) {
  op_.outputs = std::move(unused);
  if (needs_wrapping(node)) out_.names_.alias(node.result(), out_.names_.temporary(op_.type));
  for (const Value result : node.results())
    op_.outputs.push_back({out_.names_.define(result), mil_type(result.type())});
  out_.operations_.push_back(std::move(op_));
}

Emitter::Name Emitter::Call::named(const Name& name, const MilType& type) {
  giving({{name, type}});
  return name;
}

void Emitter::Call::giving(std::vector<Variable> results) {
  op_.outputs = std::move(results);
  out_.operations_.push_back(std::move(op_));
}

Emitter::Emitter(const Program& program, int version, std::vector<std::string_view> reserved)
    : program_(program),
      version_(version),
      names_(program.graph, program.signature, with_keywords(std::move(reserved))) {}

Block Emitter::emit_program() {
  const Graph& graph = program_.graph;
  Block main = emit_region(graph.body());
  // A device needs each output to have an op of its own, and each input a user.
  for (size_t i = 0; i < main.outputs.size(); ++i) {
    const Name& wanted = program_.signature.outputs[i];
    if (main.outputs[i] != wanted)
      main.outputs[i] = call("identity").bind("x", main.outputs[i]).named(wanted, mil_type(graph.outputs()[i].type()));
  }
  for (const Variable& input : main.inputs) {
    if (!consumed_.contains(input.name)) call("identity").bind("x", input.name).step(input.type);
  }
  std::erase_if(constants_, [&](const Operation& op) { return !consumed_.contains(op.outputs[0].name); });
  main.operations = std::move(constants_);
  std::ranges::move(operations_, std::back_inserter(main.operations));
  return main;
}

Block Emitter::emit_region(const Region& region) {
  Block block;
  for (const Value parameter : region.parameters) {
    block.inputs.push_back({names_.define(parameter), mil_type(parameter.type())});
    learn_from(names_[parameter], parameter.shape());
  }
  for (const Node* node : region.nodes) {
    const size_t first = operations_.size();
    with_context([&] { return node->describe(); }, [&] { emit_op(*this, *node); });
    if (needs_wrapping(*node)) wrap_small_integer(*node);
    for (Operation& op : std::span(operations_).subspan(first)) op.origin = node->location;
    if (!node->op.definition().defines_sizes) continue;
    for (const Value result : node->results()) learn_from(names_[result], result.shape());
  }
  for (const Value result : region.results) block.outputs.push_back(names_[result]);
  return block;
}

Block Emitter::nested_block(const Region& region) {
  std::vector<Operation> outer = std::exchange(operations_, {});
  Block block;
  in_region([&] { block = emit_region(region); });
  for (size_t i = 0; i < block.outputs.size(); ++i) {
    block.outputs[i] = call("identity").bind("x", block.outputs[i]).step(mil_type(region.results[i].type()));
  }
  block.operations = std::exchange(operations_, std::move(outer));
  return block;
}

void Emitter::wrap_small_integer(const Node& node) {
  const auto [lowest, highest] = integer_limits(node.types[0].dtype);
  const MilType type = mil_type(node.types[0]);
  const Name x = names_[node.result()];
  const auto apply = [&](std::string_view op, const Name& left, int64_t right) {
    return call(op).bind("x", left).integer("y", right).step(type);
  };
  const Name excess =
      apply("mul", apply("floor_div", apply("sub", x, lowest), highest - lowest + 1), highest - lowest + 1);
  names_.alias(node.result(), call("sub").bind("x", x).bind("y", excess).step(type));
}

void Emitter::add_constant(const Name& name, const Tensor& value) {
  check(fits_int32(value), "an integer does not fit in the 32 bits that Core ML has");
  add_constant(name, mil_type(Type::of(value)), value);
}

void Emitter::add_constant(const Name& name, const MilType& type, const Tensor& value) {
  const DType stored = dtype_of(type.dtype);
  const bool is_weight = is_float(stored) && value.byte_size() >= kSmallestDeferredBytes;
  constants_.push_back({.type = "const",
                        .outputs = {{name, type}},
                        .value = is_weight ? deferred_cast(value, stored) : cast(value, stored)});
}

Emitter::Name Emitter::emit_literal(const Tensor& value) {
  Name name = names_.temporary("constant");
  add_constant(name, value);
  return name;
}

Emitter::Name Emitter::emit_shape(const Name& tensor, int rank) {
  return call("shape").bind("x", tensor).step({MilDType::int32, {rank}});
}

Emitter::Name Emitter::emit_element(const Name& vector, int64_t index) {
  return call("slice_by_size").bind("x", vector).integers("begin", {index}).integers("size", {1}).step(kOneSize);
}

Emitter::Name Emitter::emit_binary(BinaryFn fn, const Name& x, const Name& y, bool /*nonnegative*/) {
  return call(std::ranges::find(kBinaryNames, fn, &BinaryName::fn)->name).bind("x", x).bind("y", y).step(kOneSize);
}

Emitter::Name Emitter::emit_concat(const Names& parts, int length) {
  return call("concat")
      .bind_all("values", parts)
      .integer("axis", 0)
      .flag("interleave", false)
      .step({MilDType::int32, {length}});
}

}  // namespace transom::coreml
