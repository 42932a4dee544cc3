#include <algorithm>

#include "formats/coreml/program/package.h"
#include "formats/coreml/schema.h"
#include "io/foreign_files.h"
#include "support/error.h"
#include "support/limits.h"
#include "tensor/bits.h"
#include "tensor/cast.h"

namespace transom::coreml {
namespace {

std::optional<ProtoReader> find_entry(const ProtoReader& message, uint32_t field, std::string_view key) {
  for (const auto& [name, encoded] : message.map(field)) {
    if (name == key) return ProtoReader(encoded);
  }
  return std::nullopt;
}

MilType decode_tensor_type(const ProtoReader& type, MilKind kind) {
  using namespace variable;
  check(type.has(kTensorType), "tuples, and lists of anything but tensors, are not supported");
  const ProtoReader tensor = type.message(kTensorType);
  MilType decoded{static_cast<MilDType>(std::clamp<int64_t>(tensor.integer(kDataType), 0, 255)), {}, kind};
  for (const ProtoReader& size : tensor.messages(kDimensions)) {
    check(size.message(kUnknownSize).integer(kVariadic) == 0, "tensors of unknown rank are not supported");
    check(size.message(kConstant).integer(kSize) >= 0, "a size is negative");
    decoded.shape.push_back(size.has(kConstant) ? size.message(kConstant).integer(kSize) : kUnknown);
  }
  check(tensor.integer(kRank) == decoded.rank(), "a type has rank {} and {} sizes", tensor.integer(kRank),
        decoded.rank());
  return decoded;
}

MilType decode_type(const ProtoReader& type) {
  using namespace variable;
  if (type.has(kListType)) {
    MilType list = decode_tensor_type(type.message(kListType).message(kElementType), MilKind::list);
    const ProtoReader length = type.message(kListType).message(kLength);
    if (length.has(kConstant)) list.length = length.message(kConstant).integer(kSize);
    return list;
  }
  if (type.has(kStateType)) return decode_tensor_type(type.message(kStateType).message(kWrappedType), MilKind::state);
  if (type.has(kDictionaryType))
    return decode_tensor_type(type.message(kDictionaryType).message(kKeyType), MilKind::dictionary);
  return decode_tensor_type(type, MilKind::tensor);
}

std::vector<Variable> decode_variables(const ProtoReader& message, uint32_t field) {
  std::vector<Variable> variables;
  for (const ProtoReader& entry : message.messages(field)) {
    variables.push_back({std::string(entry.bytes(variable::kName)), decode_type(entry.message(variable::kType))});
  }
  return variables;
}

Tensor from_bytes(const MilType& type, std::string_view bytes, const std::shared_ptr<const void>& owner) {
  const DType dtype = dtype_of(type.dtype);
  const int bits = bit_width(type.dtype);
  if (bits == 8 * static_cast<int>(byte_width(dtype))) return tensor_from_bytes(dtype, type.shape, bytes, owner);
  const bool is_signed = type.dtype == MilDType::int4 || type.dtype == MilDType::int16;
  const Tensor packed = tensor_from_bytes(DType::u8, {std::ssize(bytes)}, bytes, owner);
  return deferred_unpacking(packed, {bits, BitOrder::lowest_first, is_signed}, dtype, type.shape);
}

std::string_view decode_text(const ProtoReader& encoded) {
  using namespace value;
  return encoded.message(kImmediateValue).message(kTensor).message(kStrings).bytes(kValues);
}

/// A classifier's labels, the one list that is written as a value. A string stands for its position.
void decode_labels(const ProtoReader& list, MilDType dtype, Operation& op) {
  using namespace value;
  Ints labels;
  for (const ProtoReader& entry : list.messages(kValues)) {
    const ProtoReader label = entry.message(kImmediateValue).message(kTensor);
    if (dtype == MilDType::string) op.texts.emplace_back(decode_text(entry));
    const Ints numbers = label.message(kLongInts).integers(kValues);
    labels.push_back(numbers.empty() ? std::ssize(labels) : numbers[0]);
  }
  op.value = integer_tensor(DType::i64, {std::ssize(labels)}, labels);
}

class BlockDecoder {
 public:
  explicit BlockDecoder(const Container& container) : container_(container) {}

  Block decode_block(const ProtoReader& encoded, int depth) {
    check(depth < limits::kGraphNesting, "blocks are nested deeper than the limit of {}", limits::kGraphNesting);
    Block decoded{decode_variables(encoded, block::kInputs), {}, {}};
    nodes_ += std::ssize(encoded.strings(block::kOperations));
    check(nodes_ <= limits::kNodes, "the program has more ops than the limit of {}", limits::kNodes);
    for (const ProtoReader& op : encoded.messages(block::kOperations)) {
      const auto place = [&] {
        return fmt::format("{} \"{}\"", op.bytes(operation::kType),
                           op.message(operation::kOutputs).bytes(variable::kName));
      };
      with_context(place, [&] { decode_operation(op, depth, decoded.operations); });
    }
    for (const std::string_view name : encoded.strings(block::kOutputs)) decoded.outputs.emplace_back(name);
    return decoded;
  }

 private:
  void decode_operation(const ProtoReader& encoded, int depth, std::vector<Operation>& list) {
    using namespace operation;
    Operation op{.type = std::string(encoded.bytes(kType)), .outputs = decode_variables(encoded, kOutputs)};
    for (const auto& [parameter, argument] : encoded.map(kInputs)) {
      std::vector<std::string>& names = op.inputs[std::string(parameter)];
      for (const ProtoReader& binding : ProtoReader(argument).messages(kArguments)) {
        names.push_back(binding.has(kBoundValue) ? add_inlined(binding.message(kBoundValue), list)
                                                 : std::string(binding.bytes(kBoundName)));
      }
    }
    // The ops of iOS 16 that decompress weights take their parameters as attributes.
    for (const auto& [parameter, attribute] : encoded.map(kAttributes)) {
      if (parameter == "name") {
        op.name = decode_text(ProtoReader(attribute));
      } else if (op.type.starts_with("constexpr_")) {
        op.inputs[std::string(parameter)] = {add_inlined(ProtoReader(attribute), list)};
      }
    }
    for (const ProtoReader& inner : encoded.messages(kBlocks)) op.blocks.push_back(decode_block(inner, depth + 1));
    if (op.type == "const") decode_value(find_entry(encoded, kAttributes, "val").value_or(ProtoReader()), op);
    list.push_back(std::move(op));
  }

  /// A value that is written inside an op becomes a `const` of its own. Returns its name.
  std::string add_inlined(const ProtoReader& encoded, std::vector<Operation>& list) {
    const Variable variable{fmt::format("{}{}", kInlinePrefix, inlined_count_++),
                            decode_type(encoded.message(value::kType))};
    decode_value(encoded, list.emplace_back(Operation{.type = "const", .outputs = {variable}}));
    return variable.name;
  }

  void decode_value(const ProtoReader& encoded, Operation& op) {
    using namespace value;
    const MilType type = decode_type(encoded.message(kType));
    check(op.outputs.size() == 1 && op.outputs[0].type == type, "it holds a value of another type than it declares");
    const ProtoReader immediate = encoded.message(kImmediateValue);
    if (type.kind == MilKind::list) {
      decode_labels(immediate.message(kList), type.dtype, op);
    } else if (type.dtype == MilDType::string) {
      op.text = decode_text(encoded);
    } else if (encoded.has(kBlobFileValue)) {
      const Bytes data = blob_data(encoded.message(kBlobFileValue));
      op.value = from_bytes(type, data.view(), data.owner());
    } else {
      op.value = decode_tensor(immediate.message(kTensor), type);
    }
  }

  Tensor decode_tensor(const ProtoReader& tensor, const MilType& type) const {
    using namespace value;
    const DType dtype = dtype_of(type.dtype);
    if (tensor.has(kBytes)) return from_bytes(type, tensor.message(kBytes).bytes(kValues), container_.file.owner());
    if (dtype == DType::f32) return tensor_from(dtype, type.shape, tensor.message(kFloats).floats(kValues));
    if (dtype == DType::f64) return tensor_from(dtype, type.shape, tensor.message(kDoubles).doubles(kValues));
    const uint32_t field = dtype == DType::boolean ? kBools : tensor.has(kLongInts) ? kLongInts : kInts;
    return integer_tensor(dtype, type.shape, tensor.message(field).integers(kValues));
  }

  Bytes blob_data(const ProtoReader& place) {
    const std::string name(place.bytes(value::kFileName));
    check(name.starts_with(blob::kModelFolder), "the weight file \"{}\" is not inside the model", name);
    const std::string relative = name.substr(blob::kModelFolder.size());
    const Bytes weights = container_.folder.read(relative);
    const Bytes metadata = weights_in(weights, relative, place.integer(value::kOffset), blob::kRecordSize);
    check(metadata.load<uint32_t>(0) == blob::kSentinel, "{} is damaged, or belongs to another model; {}", relative,
          kFetchAgain);
    return weights_in(weights, relative, metadata.load<uint64_t>(16), metadata.load<uint64_t>(8));
  }

  const Container& container_;

  int inlined_count_ = 0;
  int64_t nodes_ = 0;
};

}  // namespace

int opset_version(const MilModel& model) {
  for (int version = kIos15; version < model.version; ++version) {
    if (model.opset == opset_name(version)) return version;
  }
  return model.version;
}

MilModel decode_program(const Container& container, const std::string& function_name) {
  MilModel mil{decode_description(container.model, function_name)};
  check(mil.version >= kIos15, "an ML Program cannot have specification version {}", mil.version);
  const std::optional<ProtoReader> main = find_entry(container.network(), program::kFunctions, mil.function);
  if (!main) fail("the program has no function \"{}\"", mil.function);
  mil.opset = main->bytes(function::kOpset);
  const std::optional<ProtoReader> body = find_entry(*main, function::kBlockSpecializations, mil.opset);
  if (!body) fail("the program has no block for its opset \"{}\"", mil.opset);
  mil.main = BlockDecoder(container).decode_block(*body, 0);
  mil.main.inputs = decode_variables(*main, function::kInputs);
  return mil;
}

}  // namespace transom::coreml
