#include "formats/coreai/write/emitter.h"

#include <algorithm>

#include "formats/coreai/write/write_ops.h"
#include "ir/ops/control.h"

namespace transom::coreai {
namespace {

using Kind = ValueType::Kind;

/// There is no pixel format of three bytes that starts with blue.
ValueType image_type(const Ints& planes, ColorLayout layout) {
  return {Element::u8,
          {planes[2], planes[3]},
          Kind::image,
          layout == ColorLayout::rgb ? PixelFormat::rgb : PixelFormat::bgra};
}

}  // namespace

ValueType stored_type(const Type& type) {
  ValueType stored{storage_of(type.dtype)};
  for (const Dim& size : type.shape) stored.shape.push_back(size.constant().value_or(kFlexible));
  return stored;
}

Emitter::Emitter(Function& function, const Graph& graph, std::deque<Function>* composites)
    : FunctionBuilder(function),
      function_(function),
      graph_(graph),
      composites_(composites),
      ids_(graph.value_count()) {}

ValueId Emitter::from_image(ValueId image) {
  const ValueType given = type(image);
  const int64_t height = given.shape[0];
  const int64_t width = given.shape[1];
  ValueId pixels =
      op("image_to_tensor", {image}, {Element::u8, {height, width, given.pixels == PixelFormat::rgb ? 3 : 4}});
  if (given.pixels != PixelFormat::rgb) {
    pixels = op("slice", {pixels, integers({0, 0, 0}), integers({kToTheEnd, kToTheEnd, 3}), integers({1, 1, 1})},
                {Element::u8, {height, width, 3}});
  }
  return op("expand_dims", {transpose(cast(pixels, Element::f32), {2, 0, 1}), integers({0})},
            {Element::f32, {1, 3, height, width}});
}

/// The graph has rounded the values, and brought them into the range of a byte.
ValueId Emitter::to_image(ValueId planes, ColorLayout layout) {
  constexpr double kOpaque = 255;
  const ValueType image = image_type(type(planes).shape, layout);
  const int64_t height = image.shape[0];
  const int64_t width = image.shape[1];
  ValueId pixels =
      transpose(op("shrink_dims", {planes, integers({0})}, {element(planes), {3, height, width}}), {1, 2, 0});
  if (image.pixels != PixelFormat::rgb) {
    pixels = op("pad", {pixels, integers({0, 0, 0, 0, 0, 1}, Element::u32), scalar(element(pixels), kOpaque)},
                {element(pixels), {height, width, 4}}, "constant");
  }
  return op("tensor_to_image", {cast(pixels, Element::u8)}, image);
}

void Emitter::emit_function(const Signature& signature) {
  const size_t first_state = signature.inputs.size() - signature.state_count;
  const size_t first_update = signature.outputs.size() - signature.state_count;
  std::vector<ValueType> declared;
  for (const Value input : graph_.inputs()) {
    const size_t position = declared.size();
    const std::string& name = signature.inputs[position];
    ValueType& stored = declared.emplace_back(stored_type(input.type()));
    if (position >= first_state) stored.kind = Kind::handle;
    if (signature.input_images.contains(position))
      stored = image_type(stored.shape, signature.input_images.at(position));
    function_.inputs.push_back({name, position >= first_state ? name : ""});
  }

  const auto body = [&](const ValueIds& arguments) {
    ValueIds inputs = arguments;
    ValueIds tokens;
    for (const auto& image : signature.input_images) inputs[image.first] = from_image(inputs[image.first]);
    for (size_t i = first_state; i < inputs.size(); ++i) {
      const ValueType token{.kind = Kind::token};
      const ValueIds read = add({.name = "read_handle", .operands = {arguments[i], op("create_token", {}, token)}},
                                {declared[i].with(declared[i].element), token});
      inputs[i] = read[0];
      tokens.push_back(read[1]);
    }
    ValueIds outputs = emit_region(graph_.body(), inputs);
    for (const auto& [position, layout] : signature.output_images)
      outputs[position] = to_image(outputs[position], layout);
    for (size_t i = 0; i < signature.state_count; ++i) {
      const ValueId before = inputs[first_state + i];
      ValueId& after = outputs[first_update + i];
      after = after == before
                  ? tokens[i]
                  : op("write_handle", {arguments[first_state + i], retyped(after, type(before)), tokens[i]},
                       type(tokens[i]));
    }
    for (const ValueId output : outputs) function_.output_types.push_back(type(output));
    return outputs;
  };
  function_.body = region(declared, Sight::isolated, body, "output");
  function_.outputs = signature.outputs;
  std::copy(signature.inputs.begin() + static_cast<ptrdiff_t>(first_state), signature.inputs.end(),
            function_.outputs.begin() + static_cast<ptrdiff_t>(first_update));
}

ValueIds Emitter::emit_region(const Region& region, const ValueIds& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    ids_[region.parameters[i].id()] = arguments[i];
    learn_from(arguments[i], region.parameters[i].shape());
  }
  for (const Node* node : region.nodes) {
    set_origin(node->location);
    emit_op(*this, *node);
    if (!node->op.definition().defines_sizes) continue;
    for (const Value result : node->results()) learn_from((*this)[result], result.shape());
  }
  ValueIds results;
  for (const Value result : region.results) results.push_back((*this)[result]);
  return results;
}

ValueIds Emitter::operands(const Node& node) const {
  ValueIds operands;
  for (const Value input : node.inputs) operands.push_back((*this)[input]);
  return operands;
}

void Emitter::finish(const Node& node, ValueId result) {
  ids_[node.result().id()] = result;
  label(result, node.result().label());
}

void Emitter::finish(const Node& node, std::string_view name, ValueIds operands, std::string_view mode) {
  finish(node, op(name, std::move(operands), stored_type(node.types[0]), mode));
}

ValueId Emitter::retyped(ValueId x, const ValueType& wanted) { return type(x) == wanted ? x : op("cast", {x}, wanted); }

void Emitter::finish_with_regions(const Node& node) {
  const bool is_loop = node.op.as<While>() != nullptr;
  std::vector<ValueType> types;
  for (const Type& result : node.types) types.push_back(stored_type(result));
  const auto as_results = [&](ValueIds values) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = retyped(values[i], types[i]);
    return values;
  };
  Operation made{.name = is_loop ? "while" : "if", .operands = is_loop ? as_results(operands(node)) : operands(node)};
  for (const Region* inner : node.regions) {
    // A loop's test also passes its values on, to the step or out of the loop.
    const bool is_test = is_loop && inner == node.regions[0];
    const auto body = [&](const ValueIds& arguments) {
      ValueIds results;
      in_region([&] { results = emit_region(*inner, arguments); });
      if (is_test) results.insert(results.end(), arguments.begin(), arguments.end());
      return is_test ? results : as_results(results);
    };
    made.regions.push_back(
        region(is_loop ? types : std::vector<ValueType>(), Sight::sees_around, body, is_test ? "condition" : "yield"));
  }
  const ValueIds results = add(std::move(made), types);
  for (int i = 0; i < std::ssize(results); ++i) ids_[node.result(i).id()] = results[i];
}

ValueId Emitter::unsigned_vector(const Shape& sizes) {
  return sizes.is_constant() ? integers(sizes.values(), Element::u32) : cast(vector(sizes), Element::u32);
}

ValueId Emitter::emit_binary(BinaryFn fn, const ValueId& x, const ValueId& y, bool nonnegative) {
  const auto apply = [&](std::string_view name, ValueId a, ValueId b) { return op(name, {a, b}, type(x)); };
  if (fn != BinaryFn::floor_div) return apply(binary_name(fn), x, y);
  // Both `divide` and `modulo` round toward zero.
  if (nonnegative) return apply("divide", x, y);
  const ValueId rest = apply("modulo", apply("add", apply("modulo", x, y), y), y);
  return apply("divide", apply("sub", x, rest), y);
}

}  // namespace transom::coreai
