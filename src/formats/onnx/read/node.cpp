#include "formats/onnx/read/node.h"

#include <algorithm>
#include <cmath>

#include "formats/onnx/schema.h"
#include "tensor/cast.h"

namespace transom::onnx {
namespace {

/// Like `Builder::to_sizes`, but what is known of a concatenation stays known.
Shape to_sizes_by_part(Builder& b, Value x, Range range) {
  if (x.produced_by<Concat>() == nullptr || x.rank() != 1) return b.to_sizes(x, range);
  Shape sizes;
  for (const Value part : x.node().inputs) sizes = sizes.followed_by(b.to_sizes(part, range));
  return sizes;
}

template <class List>
auto only_element(const List& list, size_t index) {
  check(list.size() == 1, "input {} must have one element, not {}", index, list.size());
  return list[0];
}

}  // namespace

OnnxNode::OnnxNode(const ModelContext& context, const ProtoReader& proto, int64_t opset, Data inputs,
                   AttributeMap attributes)
    : b(context.b),
      sizes(context.sizes),
      model(context),
      place(proto.encoded().data()),
      type_(proto.bytes(node::kOpType)),
      opset_(opset),
      inputs_(std::move(inputs)),
      outputs_(proto.strings(node::kOutput)),
      attributes_(std::move(attributes)) {
  for (const auto& entry : attributes_) {
    // ONNX leaves such names to the notes of tools, such as the device that PopART gives a node.
    if (!entry.first.starts_with("__")) unread_.insert(entry.first);
  }
}

const Datum& OnnxNode::datum(size_t index) {
  static const Datum absent;
  read_inputs_.insert(index);
  return index < inputs_.size() ? inputs_[index] : absent;
}

Data OnnxNode::data_from(size_t first) {
  Data data;
  for (size_t i = first; i < inputs_.size(); ++i) data.push_back(datum(i));
  return data;
}

Value OnnxNode::input(size_t index) {
  const Value value = optional_input(index);
  check(static_cast<bool>(value), "input {} is missing", index);
  return value;
}

Value OnnxNode::optional_input(size_t index) {
  return std::holds_alternative<Absent>(datum(index)) ? Value() : tensor_in(datum(index));
}

Shape OnnxNode::input_sizes(size_t index, Range range) {
  const Value x = input(index);
  if (x.shape().product() == 0) return {};
  check(x.shape().is_constant(), "input {} must have a fixed number of elements, but is {}", index, x.type());
  if (constant_of(x) != nullptr) return Shape::of(input_integers(index));
  return to_sizes_by_part(b, b.flatten(b.cast(x, DType::i64)), range);
}

Dim OnnxNode::input_size(size_t index, Range range) { return only_element(input_sizes(index, range), index); }

std::vector<double> OnnxNode::input_numbers(size_t index) {
  if (input(index).shape().product() == 0) return {};
  const Tensor* tensor = constant_of(input(index));
  check(tensor != nullptr, "input {} must be a constant", index);
  return to_doubles(*tensor);
}

double OnnxNode::input_number(size_t index) { return only_element(input_numbers(index), index); }

Ints OnnxNode::input_integers(size_t index) {
  return input_numbers(index).empty() ? Ints() : to_ints(*constant_of(input(index)));
}

int64_t OnnxNode::input_integer(size_t index) { return only_element(input_integers(index), index); }

const Sequence& OnnxNode::input_sequence(size_t index) {
  const auto* sequence = std::get_if<Sequence>(&datum(index));
  if (sequence == nullptr) fail("input {} must be a sequence", index);
  return *sequence;
}

const Attribute& OnnxNode::required(std::string_view name) {
  const auto found = attributes_.find(name);
  check(found != attributes_.end(), "the attribute {} is missing", name);
  unread_.erase(name);
  return found->second;
}

int64_t OnnxNode::integer(std::string_view name) {
  const ProtoReader& proto = required(name).proto;
  check(!proto.has(attribute::kF) && !proto.has(attribute::kInts), "the attribute {} must be an integer", name);
  return proto.integer(attribute::kI);
}

Ints OnnxNode::integers(std::string_view name) {
  const ProtoReader& proto = required(name).proto;
  check(proto.integer(attribute::kType) != attribute::integer, "the attribute {} must be a list", name);
  return proto.integers(attribute::kInts);
}

std::optional<Ints> OnnxNode::moved_integers(std::string_view name, size_t index) {
  if (has(name)) return integers(name);
  return optional_input(index) ? std::optional(input_integers(index)) : std::nullopt;
}

double OnnxNode::real(std::string_view name, double fallback) {
  if (!has(name)) return fallback;
  const ProtoReader& proto = required(name).proto;
  const std::vector<float> values = proto.floats(attribute::kF);
  return values.empty() ? static_cast<double>(proto.integer(attribute::kI)) : values.back();
}

std::vector<double> OnnxNode::reals(std::string_view name) {
  if (!has(name)) return {};
  const std::vector<float> values = required(name).proto.floats(attribute::kFloats);
  return {values.begin(), values.end()};
}

std::string_view OnnxNode::text(std::string_view name, std::string_view fallback) {
  return has(name) ? required(name).proto.bytes(attribute::kS) : fallback;
}

std::vector<std::string_view> OnnxNode::texts(std::string_view name) {
  return has(name) ? required(name).proto.strings(attribute::kStrings) : std::vector<std::string_view>();
}

size_t OnnxNode::choice(std::string_view name, std::span<const std::string_view> choices) {
  const std::string_view given = text(name, choices[0]);
  const auto found = std::ranges::find(choices, given);
  check(found != choices.end(), "{} \"{}\" is not supported", name, given);
  return found - choices.begin();
}

size_t OnnxNode::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  return choice(name, std::span(choices.begin(), choices.size()));
}

DType OnnxNode::dtype(std::string_view name, DType fallback) {
  const int64_t code = integer(name, 0);
  return code == 0 ? fallback : dtype_of(code);
}

Datum OnnxNode::tensor(std::string_view name) {
  return read_constant(model, required(name).proto.message(attribute::kT));
}

Datum OnnxNode::sparse_tensor(std::string_view name) {
  return read_sparse_constant(model, required(name).proto.message(attribute::kSparseTensor));
}

const std::function<Data(const Data&)>& OnnxNode::subgraph(std::string_view name) {
  const Attribute& found = required(name);
  check(static_cast<bool>(found.run), "the attribute {} must be a graph", name);
  return found.run;
}

int64_t OnnxNode::seed() {
  constexpr double kSeeds = 1 << 24;  // A float holds no more.
  const double given = real("seed", 0);
  check(std::isfinite(given), "the seed is {}", given);
  return has("seed") ? static_cast<int64_t>(std::fmod(std::abs(given), kSeeds)) : Random::kNoSeed;
}

void OnnxNode::expect_default(std::string_view name, int64_t value) {
  check(integer(name, value) == value, "{} = {} is not supported", name, integer(name, value));
}

void OnnxNode::expect_all_read() const {
  if (!unread_.empty()) fail("the attribute {} is not supported", *unread_.begin());
  for (size_t i = 0; i < inputs_.size(); ++i)
    check(read_inputs_.contains(i) || std::holds_alternative<Absent>(inputs_[i]), "input {} is not supported", i);
}

Datum read_constant(const ModelContext& context, const ProtoReader& proto) {
  const Value values = context.b.constant(context.tensors.read(proto));
  const NarrowType* narrow = narrow_type(proto.integer(tensor::kDataType));
  return narrow != nullptr ? Datum(NarrowTensor{values, narrow->limits()}) : values;
}

Datum read_sparse_constant(const ModelContext& context, const ProtoReader& proto) {
  return context.b.constant(context.tensors.read_sparse(proto));
}

}  // namespace transom::onnx
