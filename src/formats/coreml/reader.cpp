#include "formats/coreml/reader.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "formats/coreml/mil_call.h"
#include "passes/size_record.h"
#include "passes/source_ops.h"

namespace transom::coreml {
namespace {

Location location_of(const Operation& op) { return {op.type, op.outputs.empty() ? "" : op.outputs[0].name}; }

void collect_unsupported(const Block& block, UnsupportedOps& unsupported) {
  for (const Operation& op : block.operations) {
    if (op.type != "const" && !op_readers().contains(op.type)) unsupported.add(location_of(op));
    for (const Block& inner : op.blocks) collect_unsupported(inner, unsupported);
  }
}

DeclaredInputs declared_inputs(const MilModel& model) {
  DeclaredInputs declared;
  for (const auto& [name, type] : model.main.inputs) {
    const auto feature = std::ranges::find(model.inputs, name, &Feature::name);
    check(feature != model.inputs.end() && feature->shape.size() == type.shape.size() &&
              (feature->ranges.empty() || feature->ranges.size() == type.shape.size()),
          "the description does not match the input \"{}\"", name);
    declared.names.push_back(name);
    Shape& shape = declared.types.emplace_back(Type{dtype_of(type.dtype), {}}).shape;
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      const int64_t usual = feature->shape[axis];
      const SizeRange range = feature->ranges.empty() ? SizeRange{usual, usual} : feature->ranges[axis];
      const Dim size = Dim::symbol(fmt::format("{}_dim{}", to_identifier(name), axis),
                                   {range.lowest, range.highest < 0 ? Range::kUnbounded : range.highest});
      shape.push_back(type.shape[axis] == kUnknown ? size : type.shape[axis]);
      declared.default_sizes.match(shape.back(), usual);
    }
  }
  return declared;
}

class BlockReader {
 public:
  BlockReader(Builder& b, int version, const BlockReader* outer) : b_(b), version_(version), outer_(outer) {}

  Values read(const Block& block, const Values& inputs) {
    check(block.inputs.size() == inputs.size(), "a block takes {} values, and is given {}", block.inputs.size(),
          inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) names_[block.inputs[i].name] = {inputs[i]};
    for (const Operation& op : block.operations) {
      const auto location = std::make_shared<const Location>(location_of(op));
      b_.set_location(location);
      with_context([&] { return location->str(); }, [&] { read_operation(op); });
    }
    Values outputs;
    for (const std::string& name : block.outputs) {
      outputs.push_back(look_up(name).value);
      check(static_cast<bool>(outputs.back()), "the output \"{}\" is a string", name);
    }
    return outputs;
  }

 private:
  void read_operation(const Operation& op) {
    if (op.type == "const") {
      names_[op.outputs[0].name] =
          op.outputs[0].type.dtype == MilDType::string ? Named{{}, op.text} : Named{b_.constant(op.value)};
      return;
    }
    const auto find = [&](const std::string& name) { return look_up(name); };
    const auto read_block = [&](const Block& inner, const Values& inputs) {
      return BlockReader(b_, version_, this).read(inner, inputs);
    };
    MilCall call(b_, op, version_, find, read_block);
    const Values results = op_readers().at(op.type)(call);
    call.expect_all_read();
    check(results.size() == op.outputs.size(), "gives {} results, and the file lists {}", results.size(),
          op.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      b_.offer_label(results[i], op.outputs[i].name);
      names_[op.outputs[i].name] = {as_declared(results[i], op.outputs[i].type)};
    }
  }

  /// A device trusts the declared type, so a disagreement is an error in the file.
  Value as_declared(Value value, const MilType& declared) {
    check(value.dtype() == dtype_of(declared.dtype) && value.rank() == declared.rank(), "gives {}, but declares {}[{}]",
          value.type(), short_name(dtype_of(declared.dtype)), join(declared.shape));
    Shape shape = value.shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (declared.shape[axis] != kUnknown) shape[axis] = b_.unify(shape[axis], declared.shape[axis]);
    }
    return b_.reshape(value, shape);
  }

  Named look_up(const std::string& name) const {
    for (const BlockReader* scope = this; scope != nullptr; scope = scope->outer_) {
      if (const auto found = scope->names_.find(name); found != scope->names_.end()) return found->second;
    }
    fail("\"{}\" is used before it is defined", name);
  }

  Builder& b_;
  int version_;
  const BlockReader* outer_;
  std::unordered_map<std::string_view, Named> names_;
};

}  // namespace

Program read(const MilModel& model, const InputRequests& requests) {
  UnsupportedOps unsupported;
  collect_unsupported(model.main, unsupported);
  unsupported.expect_none("`transom ops --format coreml` lists those that are.");

  DeclaredInputs declared = declared_inputs(model);
  const auto same = [](const Dim& size, const Dim& recorded) { return size.range() == recorded.range(); };
  const std::vector<Condition> guards =
      apply_size_record({model.metadata.begin(), model.metadata.end()}, declared, same);
  const ResolvedInputs resolved = resolve_inputs(declared, requests);

  Builder b;
  const Values outputs = BlockReader(b, model.version, nullptr).read(model.main, build_inputs(b, resolved, guards));
  check(!outputs.empty(), "the model has no output");
  return {std::move(b).finish(outputs), {resolved.names, model.main.outputs, resolved.default_sizes}};
}

std::vector<std::string> supported_ops() {
  std::vector<std::string> names{"const"};
  for (const auto& entry : op_readers()) names.push_back(entry.first);
  std::ranges::sort(names);
  return names;
}

}  // namespace transom::coreml
