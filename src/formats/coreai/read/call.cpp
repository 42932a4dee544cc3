#include "formats/coreai/read/call.h"

#include <algorithm>
#include <utility>

#include "import/computed_sizes.h"
#include "support/limits.h"
#include "tensor/cast.h"

namespace transom::coreai {
namespace {

using Kind = ValueType::Kind;

bool ends_block(std::string_view op) { return op == "yield" || op == "output" || op == "condition"; }

std::vector<Held> as_held(const Values& values) {
  std::vector<Held> held;
  for (const Value value : values) held.push_back({value});
  return held;
}

Value read_constant(Builder& b, const Data& data, const ValueType& type) {
  const Value elements = b.constant(cast(data.elements, Call::dtype_for(type.element)));
  return data.is_splat ? b.expand(elements, Shape::of(type.shape)) : elements;
}

/// A size that the file fixes becomes fixed, which may add a guard.
Value as_declared(Builder& b, Value value, const ValueType& declared) {
  const bool is_pixels = declared.element == Element::u8 && value.dtype() == DType::f32;
  if (!is_pixels) value = b.cast(value, Call::dtype_for(declared.element));
  if (declared.kind == Kind::image) return value;
  check(value.rank() == declared.rank(), "it gives {}, and the file says {}", value.type(), declared);
  Shape shape = value.shape();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (declared.shape[axis] == kFlexible || shape[axis] == declared.shape[axis]) continue;
    check(b.prove(equal(shape[axis], declared.shape[axis])) != Truth::no, "it gives {}, and the file says {}",
          value.type(), declared);
    shape[axis] = b.unify(shape[axis], declared.shape[axis]);
  }
  return b.reshape(value, shape);
}

}  // namespace

const std::map<std::string_view, OpReader>& op_readers() {
  static const auto readers =
      index_by_name({elementwise_ops(), layout_ops(), layer_ops(), weight_ops(), control_ops()});
  return readers;
}

bool is_supported(std::string_view op) {
  return op_readers().contains(op) || ends_block(op) || op == "constant" || op == "invoke";
}

std::vector<Held> Frame::read(const Block& block, const std::vector<Held>& arguments) {
  check(block.arguments.size() == arguments.size(), "a region takes {} values, and is given {}", block.arguments.size(),
        arguments.size());
  check(!block.operations.empty() && ends_block(block.operations.back().name), "a region has no op that ends it");
  for (size_t i = 0; i < arguments.size(); ++i) held_[block.arguments[i]] = arguments[i];
  for (const Operation& op : std::span(block.operations).first(block.operations.size() - 1)) {
    check(++reading_.op_count <= limits::kNodes, "the model has more than the limit of {} ops", limits::kNodes);
    const auto location =
        std::make_shared<const Location>(Location{.op = op.name, .node = op.label, .line = op.source_line});
    reading_.b.set_location(location);
    with_context([&] { return location->str(); }, [&] { read_operation(op); });
  }
  std::vector<Held> results;
  for (const ValueId operand : block.operations.back().operands) results.push_back(held(operand));
  return results;
}

void Frame::read_operation(const Operation& op) {
  Call call(*this, op);
  std::vector<Held> results;
  if (op.name == "constant") {
    results = {{read_constant(reading_.b, op.data, call.result_type())}};
  } else if (op.name == "invoke") {
    results = call.invoke();
  } else if (reading_.meaning == Meaning::decomposition && is_high_level(op.name)) {
    results = as_held(call.read_region(0, call.values()));
  } else {
    const auto reader = op_readers().find(op.name);
    check(reader != op_readers().end(), "it is not supported here");
    results = as_held(reader->second(call));
  }
  results = call.finish(std::move(results));
  for (size_t i = 0; i < results.size(); ++i) held_[op.results[i]] = results[i];
  if (!op.label.empty() && !results.empty() && results[0].value) reading_.b.offer_label(results[0].value, op.label);
}

const Held& Frame::held(ValueId value) const {
  const auto found = held_.find(value);
  check(found != held_.end(), "a value is used outside its region");
  return found->second;
}

ValueId Call::operand(size_t index) const {
  check(index < op.operands.size(), "it has only {} operands", op.operands.size());
  return op.operands[index];
}

ValueId Call::use(size_t index) {
  used_count_ = std::max(used_count_, index + 1);
  return operand(index);
}

const ValueType& Call::result_type() const {
  check(!op.results.empty(), "it has no result");
  return frame_.function_.types[op.results[0]];
}

Value Call::moved(size_t index) {
  const Value value = held(index).value;
  check(static_cast<bool>(value), "its operand {} is not a tensor", index);
  return value;
}

Values Call::values(size_t first) {
  Values all;
  for (size_t i = first; i < op.operands.size(); ++i) all.push_back(value(i));
  return all;
}

Shape Call::sizes(size_t index, Range range) { return read_sizes(b, value(index), range); }

Ints Call::integers(size_t index) {
  const Tensor* tensor = constant_of(value(index));
  check(tensor != nullptr && !is_inexact(tensor->dtype()), "its operand {} has to be constant integers", index);
  return to_ints(*tensor);
}

int64_t Call::integer(size_t index) {
  const Ints numbers = integers(index);
  check(numbers.size() == 1, "its operand {} has to be one integer", index);
  return numbers[0];
}

double Call::number(size_t index) {
  const std::optional<double> known = scalar_of(value(index));
  if (!known) fail("its operand {} has to be one constant number", index);
  return *known;
}

std::vector<Held> Call::read_region(size_t index, const std::vector<Held>& arguments) {
  check(index < op.regions.size(), "it has only {} regions", op.regions.size());
  const bool was_in_branch = std::exchange(frame_.reading_.in_branch, true);
  std::vector<Held> results = frame_.read(op.regions[index], arguments);
  frame_.reading_.in_branch = was_in_branch;
  return results;
}

Values Call::read_region(size_t index, const Values& arguments) {
  Values results;
  for (const Held& result : read_region(index, as_held(arguments))) {
    check(static_cast<bool>(result.value), "a state cannot be used inside a branch or a loop");
    results.push_back(result.value);
  }
  return results;
}

std::vector<Held> Call::invoke() {
  Reading& reading = frame_.reading_;
  const Function* callee = reading.asset.find(op.callee);
  check(callee != nullptr, "there is no function \"{}\"", op.callee);
  check(++reading.call_depth <= limits::kGraphNesting, "calls are nested more than {} deep", limits::kGraphNesting);
  std::vector<Held> arguments;
  for (size_t i = 0; i < op.operands.size(); ++i) arguments.push_back(held(i));
  std::vector<Held> results = Frame(reading, *callee).read(callee->body, arguments);
  --reading.call_depth;
  return results;
}

Value& Call::state(size_t index) {
  const std::optional<size_t> position = held(index).state;
  if (!position) fail("its operand {} is not a state", index);
  return frame_.reading_.states[*position];
}

std::vector<Held> Call::finish(std::vector<Held> results) {
  check(used_count_ == op.operands.size(), "it has {} operands, and takes {}", op.operands.size(), used_count_);
  check(results.size() == op.results.size(), "it gives {} results, and the file says {}", results.size(),
        op.results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].value) results[i].value = as_declared(b, results[i].value, frame_.function_.types[op.results[i]]);
    if (mask_) results[i].mask = mask_;
  }
  return results;
}

}  // namespace transom::coreai
