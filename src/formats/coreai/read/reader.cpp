#include "formats/coreai/read/reader.h"

#include <algorithm>

#include "import/size_record.h"
#include "import/size_tracker.h"
#include "import/source_ops.h"

namespace transom::coreai {
namespace {

using Kind = ValueType::Kind;
using Variants = std::span<const Function* const>;

void collect_unsupported(const Block& block, UnsupportedOps& unsupported) {
  for (const Operation& op : block.operations) {
    if (!is_supported(op.name)) unsupported.add({.op = op.name, .node = op.label, .line = op.source_line});
    if (is_high_level(op.name)) continue;
    for (const Block& inner : op.regions) collect_unsupported(inner, unsupported);
  }
}

const ValueType& input_type(const Function& function, size_t position) {
  return function.types[function.body.arguments[position]];
}

Ints held_shape(const ValueType& type) {
  return type.kind == Kind::image ? Ints{1, 3, type.shape[0], type.shape[1]} : type.shape;
}

ColorLayout layout_of(const ValueType& image) {
  return image.pixels == PixelFormat::bgra ? ColorLayout::bgr : ColorLayout::rgb;
}

/// The positions of a function's arguments in the order of a program's inputs, in which the states come last.
std::vector<size_t> input_order(const Function& function) {
  std::vector<size_t> order;
  for (const Kind wanted : {Kind::tensor, Kind::handle}) {
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      const Kind kind = input_type(function, i).kind;
      check(kind != Kind::token, "a token as an input is not supported");
      if ((kind == Kind::handle) == (wanted == Kind::handle)) order.push_back(i);
    }
  }
  return order;
}

/// Each flexible size gets a symbol. Sizes that differ among the variants get one too, shared where they agree.
DeclaredInputs declared_inputs(Variants variants) {
  const Function& first = *variants[0];
  DeclaredInputs declared;
  std::map<Ints, Dim> by_values;
  for (const size_t position : input_order(first)) {
    const std::string& given = first.inputs[position].name;
    const std::string& name = declared.names.emplace_back(given.empty() ? fmt::format("input_{}", position) : given);
    const ValueType& type = input_type(first, position);
    Shape& shape =
        declared.types.emplace_back(Type{type.kind == Kind::image ? DType::f32 : traits_of(type.element).dtype, {}})
            .shape;
    for (size_t axis = 0; axis < held_shape(type).size(); ++axis) {
      Ints values;
      for (const Function* variant : variants) values.push_back(held_shape(input_type(*variant, position))[axis]);
      const std::string symbol = fmt::format("{}_dim{}", to_identifier(name), axis);
      if (values[0] == kFlexible) {
        shape.push_back(Dim::symbol(symbol, {1, Range::kUnbounded}));
        continue;
      }
      const auto [lowest, highest] = std::ranges::minmax(values);
      shape.push_back(by_values.try_emplace(values, Dim::symbol(symbol, {lowest, highest})).first->second);
      declared.default_sizes.match(shape.back(), values[0]);
    }
  }
  return declared;
}

/// The sizes for which a variant is called. Nothing if the inputs cannot have its shapes.
std::optional<Bindings> sizes_of_variant(const Function& variant, const Types& inputs) {
  Bindings sizes;
  const std::vector<size_t> order = input_order(variant);
  try {
    for (size_t i = 0; i < order.size(); ++i) {
      const Ints shape = held_shape(input_type(variant, order[i]));
      for (size_t axis = 0; axis < shape.size(); ++axis) sizes.match(inputs[i].shape[axis], shape[axis]);
    }
  } catch (const Error&) {
    return std::nullopt;
  }
  return sizes;
}

class ProgramReader {
 public:
  ProgramReader(const Asset& asset, Builder& b, Meaning meaning, Values inputs)
      : b_(b), reading_{asset, b, meaning}, inputs_(std::move(inputs)) {}

  /// The outputs, and then the states. Halving the list keeps the branches shallow.
  Values read(Variants variants) {
    if (variants.size() == 1) return read(*variants[0]);
    const Variants first_half = variants.first(variants.size() / 2);
    Value is_among = b_.scalar(DType::boolean, 0);
    for (const Function* variant : first_half) is_among = b_.logical_or(is_among, has_shapes_of(*variant));
    return b_.if_else(
        is_among, [&] { return read(first_half); }, [&] { return read(variants.subspan(first_half.size())); });
  }

 private:
  Value has_shapes_of(const Function& variant) {
    Value all_equal = b_.scalar(DType::boolean, 1);
    const std::vector<size_t> order = input_order(variant);
    for (size_t i = 0; i < order.size(); ++i) {
      const Ints shape = held_shape(input_type(variant, order[i]));
      for (int axis = 0; axis < inputs_[i].rank(); ++axis)
        all_equal = b_.logical_and(all_equal, b_.equal(b_.scalar(DType::i64, inputs_[i].dim(axis)), shape[axis]));
    }
    return all_equal;
  }

  Value argument(Value input, const ValueType& type) {
    const Ints fixed = held_shape(type);
    Shape shape = input.shape();
    for (size_t axis = 0; axis < fixed.size(); ++axis) {
      if (fixed[axis] != kFlexible) shape[axis] = b_.unify(shape[axis], fixed[axis]);
    }
    return b_.reshape(type.kind == Kind::image ? input : b_.cast(input, Call::dtype_for(type.element)), shape);
  }

  Values read(const Function& function) {
    const std::vector<size_t> order = input_order(function);
    std::vector<Held> arguments(order.size());
    reading_.states.clear();
    for (size_t i = 0; i < order.size(); ++i) {
      const ValueType& type = input_type(function, order[i]);
      const Value value = argument(inputs_[i], type);
      arguments[order[i]] = type.kind == Kind::handle ? Held{.state = reading_.states.size()} : Held{value};
      if (type.kind == Kind::handle) reading_.states.push_back(value);
    }
    const std::vector<Held> results = Frame(reading_, function).read(function.body, arguments);
    check(results.size() == function.outputs.size(), "the function gives {} results, and declares {}", results.size(),
          function.outputs.size());
    Values outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueType& type = function.output_types[i];
      if (type.kind == Kind::token) continue;
      check(static_cast<bool>(results[i].value), "the output \"{}\" is not a tensor", function.outputs[i]);
      check(type.kind != Kind::image || results[i].value.rank() == 4, "the output \"{}\" is not an image",
            function.outputs[i]);
      outputs.push_back(
          b_.cast(results[i].value, type.kind == Kind::image ? DType::f32 : traits_of(type.element).dtype));
    }
    const size_t first_state = inputs_.size() - reading_.states.size();
    for (size_t i = 0; i < reading_.states.size(); ++i)
      outputs.push_back(b_.cast(reading_.states[i], inputs_[first_state + i].dtype()));
    return outputs;
  }

  Builder& b_;
  Reading reading_;
  Values inputs_;
};

void describe_interface(const Function& function, Signature& signature) {
  const std::vector<size_t> order = input_order(function);
  for (size_t i = 0; i < function.outputs.size(); ++i) {
    const ValueType& type = function.output_types[i];
    if (type.kind == Kind::token) continue;
    if (type.kind == Kind::image) signature.output_images[signature.outputs.size()] = layout_of(type);
    signature.outputs.push_back(function.outputs[i].empty() ? fmt::format("output_{}", i) : function.outputs[i]);
  }
  for (size_t i = 0; i < order.size(); ++i) {
    const ValueType& type = input_type(function, order[i]);
    if (type.kind == Kind::image) signature.input_images[i] = layout_of(type);
    if (type.kind != Kind::handle) continue;
    signature.outputs.push_back(updated_state_name(signature.inputs[i]));
    ++signature.state_count;
  }
  // Other formats have one space of names.
  std::set<std::string> taken(signature.inputs.begin(), signature.inputs.end());
  for (std::string& name : signature.outputs) {
    while (!taken.insert(name).second) name += "_out";
  }
}

}  // namespace

Program read(const Package& package, const EntryPoint& entry, const InputRequests& requests, Meaning meaning) {
  check(!requests.training, "a Core AI model cannot be trained; train the model that it was made from");
  UnsupportedOps unsupported;
  for (const Function& function : package.asset.functions) {
    if (function.is_private || std::ranges::count(entry.variants, &function) > 0)
      collect_unsupported(function.body, unsupported);
  }
  unsupported.expect_none("`transom ops --format coreai` lists those that are.");

  DeclaredInputs declared = declared_inputs(entry.variants);
  const auto record = package.metadata.find(SizeRecord::key_of(entry.name));
  std::vector<Condition> guards;
  if (record != package.metadata.end()) {
    guards =
        apply_size_record({{SizeRecord::kKey, record->second}}, declared, [](const Dim& size, const Dim& recorded) {
          return size.is_constant() ? recorded.range().contains(size.value()) : !recorded.is_constant();
        });
  }
  const ResolvedInputs resolved = resolve_inputs(declared, requests);
  Program program{.signature = {.inputs = resolved.names, .default_sizes = resolved.default_sizes}};
  describe_interface(*entry.variants[0], program.signature);

  std::vector<const Function*> variants = entry.variants;
  if (variants.size() > 1) {
    std::erase_if(variants, [&](const Function* variant) { return !sizes_of_variant(*variant, resolved.types); });
    check(!variants.empty(), "the model has no function for these shapes");
    for (size_t i = 0; variants.size() > 1 && i < variants.size(); ++i)
      program.signature.enumerated_sizes.push_back(sizes_of_variant(*variants[i], resolved.types).value_or(Bindings()));
  }

  Builder b;
  SizeTracker tracker;
  b.intercept([&](Builder& builder, const Node& node) { return tracker.intercept(builder, node); });
  Values outputs = ProgramReader(package.asset, b, meaning, build_inputs(b, resolved, guards)).read(variants);
  check(!outputs.empty(), "the model has no output");
  program.graph = std::move(b).finish(std::move(outputs));
  return program;
}

std::vector<std::string> supported_ops() {
  std::vector<std::string> names{"constant", "invoke"};
  for (const auto& entry : op_readers()) names.emplace_back(entry.first);
  std::ranges::sort(names);
  return names;
}

}  // namespace transom::coreai
