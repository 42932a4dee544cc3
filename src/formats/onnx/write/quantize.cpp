#include "formats/onnx/write/quantize.h"

#include <algorithm>
#include <array>

#include "formats/onnx/relocation.h"
#include "formats/onnx/write/write_quantized.h"
#include "support/error.h"
#include "support/limits.h"
#include "tensor/bits.h"
#include "tensor/cast.h"

namespace transom::onnx {
namespace {

using namespace compression;
using Names = std::set<std::string, std::less<>>;

/// From this IR version on, an initializer does not have to be listed as an input.
constexpr int64_t kSeparateInitializers = 4;
/// In the name of each tensor that a weight is computed from.
constexpr std::string_view kPartMark = "/dequantize_";

ProtoReader attribute_of(const ProtoReader& proto, std::string_view name) {
  for (const ProtoReader& entry : proto.messages(node::kAttribute)) {
    if (entry.bytes(attribute::kName) == name) return entry;
  }
  return {};
}

ChannelAxes channel_axes(const ProtoReader& proto, size_t input) {
  const std::string_view type = proto.bytes(node::kOpType);
  if (type == "ConvTranspose") return {1, 0};
  if (type == "LSTM" || type == "GRU" || type == "RNN") return ChannelAxes::of_matrix(true);
  if (type != "MatMul" && type != "Gemm") return {};
  const bool is_transposed = attribute_of(proto, input == 0 ? "transA" : "transB").integer(attribute::kI) != 0;
  return ChannelAxes::of_matrix((input == 1) == is_transposed);
}

/// Four bits each, after adding `shift`, as a column of bytes.
Tensor pack_nibbles(const Tensor& integers, int shift) {
  Tensor shifted(DType::u8, integers.shape());
  std::ranges::transform(bytes_of(integers), shifted.mutable_data<uint8_t>(),
                         [&](char byte) { return static_cast<uint8_t>(byte + shift); });
  const Tensor packed = pack_bits(shifted, 4);
  return packed.reshaped({packed.size(), 1});
}

/// Writes the initializers and nodes that compute one weight.
class Dequantizer {
 public:
  /// With `external`, the large tensors go to its data file.
  Dequantizer(std::string name, ProtoWriter& body, Names& taken, Relocation* external)
      : name_(std::move(name)), body_(body), taken_(taken), external_(external) {}

  void write(const Quantized& weight, int64_t opset) {
    if (!write_native(weight, opset)) write_arithmetic(weight);
  }

 private:
  using Attributes = std::vector<std::pair<std::string_view, int64_t>>;

  /// DequantizeLinear, if the opset has it for this weight.
  bool write_native(const Quantized& weight, int64_t opset) {
    const std::optional<DequantizeForm> form = dequantize_form(weight);
    if (!form || opset < form->since) return false;
    const Ints& counts = form->shape;
    Attributes attributes;
    if (form->axis) attributes.emplace_back("axis", *form->axis);
    if (form->block > 0) attributes.emplace_back("block_size", form->block);
    const auto integers = [&](const Tensor& values) {
      if (weight.bits == 8) return constant(values);
      return constant(pack_nibbles(values, 0), values.dtype() == DType::i8 ? tensor::kInt4 : tensor::kUint4,
                      values.shape());
    };
    add_node(
        "DequantizeLinear",
        {integers(weight.data), constant(weight.scale.reshaped(counts)), integers(weight.zero_point.reshaped(counts))},
        attributes, name_);
    return true;
  }

  /// The same in ops that every opset has, and that a runtime folds as it loads the model.
  void write_arithmetic(const Quantized& weight) {
    // Each axis becomes blocks and the elements of a block, so that the scales broadcast.
    Ints split;
    Ints per_block;
    for (int axis = 0; axis < weight.data.rank(); ++axis) {
      const int64_t count = weight.scale.shape()[axis];
      for (const auto& [size, scales] : {std::pair(count, count), {weight.data.shape()[axis] / count, 1}}) {
        if (size == 1) continue;
        split.push_back(size);
        per_block.push_back(scales);
      }
    }
    const bool is_packed = weight.bits == 4 && weight.data.size() % 2 == 0;
    const int shift = is_packed && weight.data.dtype() == DType::i8 ? 8 : 0;
    std::string value =
        is_packed ? reshape(unpack(pack_nibbles(weight.data, shift)), split) : widened(weight.data.reshaped(split));

    Ints zero_points = to_ints(weight.zero_point);
    for (int64_t& zero_point : zero_points) zero_point += shift;
    if (std::ranges::count(zero_points, zero_points[0]) < std::ssize(zero_points)) {
      value = add_node("Sub", {value, widened(integer_tensor(weight.zero_point.dtype(), per_block, zero_points))});
    } else if (zero_points[0] != 0) {
      value = add_node("Sub", {value, scalar(static_cast<double>(zero_points[0]))});
    }
    value = add_node("Mul", {value, widened(weight.scale.reshaped(per_block))});
    if (weight.scale.dtype() != DType::f32)
      value = add_node("Cast", {value}, {{"to", dtype_code(weight.scale.dtype())}});
    reshape(value, weight.data.shape(), name_);
  }

  std::string unpack(const Tensor& packed) {
    const std::string bytes = widened(packed);
    const std::string sixteen = scalar(16);
    const std::string high = add_node("Floor", {add_node("Div", {bytes, sixteen})});
    const std::string low = add_node("Sub", {bytes, add_node("Mul", {high, sixteen})});
    return add_node("Concat", {low, high}, {{"axis", 1}});
  }

  std::string scalar(double number) { return constant(tensor_of(DType::f32, {}, {number})); }

  std::string widened(const Tensor& values) {
    const std::string stored = constant(values);
    return values.dtype() == DType::f32 ? stored : add_node("Cast", {stored}, {{"to", dtype_code(DType::f32)}});
  }

  std::string reshape(const std::string& value, const Ints& shape, std::string output = {}) {
    return add_node("Reshape", {value, constant(integer_tensor(DType::i64, {std::ssize(shape)}, shape))}, {},
                    std::move(output));
  }

  std::string constant(const Tensor& values) { return constant(values, dtype_code(values.dtype()), values.shape()); }

  std::string constant(const Tensor& bytes, int64_t code, const Ints& shape) {
    std::string name = fresh_name();
    ProtoWriter proto;
    for (const int64_t size : shape) proto.integer(tensor::kDims, size);
    proto.integer(tensor::kDataType, code).bytes(tensor::kName, name);
    if (external_ != nullptr && bytes.byte_size() >= kSmallestExternal) {
      proto.append(external_->store(bytes)).integer(tensor::kDataLocation, tensor::kExternal);
    } else {
      proto.tensor(tensor::kRawData, bytes);
    }
    body_.message(graph::kInitializer, proto);
    return name;
  }

  std::string add_node(std::string_view type, const std::vector<std::string>& inputs, const Attributes& attributes = {},
                       std::string output = {}) {
    if (output.empty()) output = fresh_name();
    ProtoWriter proto;
    for (const std::string& input : inputs) proto.bytes(node::kInput, input);
    proto.bytes(node::kOutput, output).bytes(node::kOpType, type);
    for (const auto& [name, number] : attributes) {
      proto.message(node::kAttribute, ProtoWriter()
                                          .bytes(attribute::kName, name)
                                          .integer(attribute::kI, number)
                                          .integer(attribute::kType, attribute::integer));
    }
    body_.message(graph::kNode, proto);
    return output;
  }

  std::string fresh_name() {
    for (;;) {
      const auto [name, is_new] = taken_.insert(fmt::format("{}{}{}", name_, kPartMark, named_count_++));
      if (is_new) return *name;
    }
  }

  std::string name_;
  ProtoWriter& body_;
  Names& taken_;
  Relocation* external_;
  int named_count_ = 0;
};

class Quantizer {
 public:
  Quantizer(Relocation& relocation, Compressor& compressor)
      : relocation_(relocation), compressor_(compressor), source_(relocation.file().view()) {
    for (const ProtoReader& entry : source_.messages(model::kOpsetImport)) {
      const std::string_view domain = entry.bytes(opset::kDomain);
      if (domain.empty() || domain == "ai.onnx") opset_ = entry.integer(opset::kVersion);
    }
    survey(source_.message(model::kGraph));
  }

  ProtoWriter run() && {
    ProtoWriter result;
    result.integer(model::kIrVersion, std::max(source_.integer(model::kIrVersion), kSeparateInitializers))
        .append(without(source_, {model::kIrVersion, model::kGraph, model::kFunctions}))
        .message(model::kGraph, rewritten_graph(source_.message(model::kGraph)));
    for (const ProtoReader& entry : source_.messages(model::kFunctions))
      relocation_.carry(entry, Message::function, result, model::kFunctions);
    return result;
  }

 private:
  static std::string without(const ProtoReader& proto, const std::vector<uint32_t>& fields) {
    std::string rest = proto.without(fields[0]);
    for (const uint32_t field : fields) rest = ProtoReader(rest).without(field);
    return rest;
  }

  /// Collects the names and their readers.
  void survey(const ProtoReader& body, int depth = 0) {
    check(depth < limits::kGraphNesting, "subgraphs are nested deeper than the limit of {}", limits::kGraphNesting);
    for (const ProtoReader& entry : body.messages(graph::kInput)) taken_.emplace(entry.bytes(value_info::kName));
    for (const ProtoReader& entry : body.messages(graph::kInitializer)) taken_.emplace(entry.bytes(tensor::kName));
    for (const ProtoReader& entry : body.messages(graph::kNode)) {
      const std::string type(entry.bytes(node::kOpType));
      const std::vector<std::string_view> outputs = entry.strings(node::kOutput);
      const std::string name(entry.bytes(node::kName).empty() && !outputs.empty() ? outputs[0]
                                                                                  : entry.bytes(node::kName));
      compressor_.note_op(type, name);
      for (const std::string_view output : outputs) taken_.emplace(output);
      size_t index = 0;
      for (const std::string_view input : entry.strings(node::kInput))
        uses_[input].push_back({type, name, channel_axes(entry, index++)});
      for (const ProtoReader& holder : entry.messages(node::kAttribute)) {
        if (holder.has(attribute::kG)) survey(holder.message(attribute::kG), depth + 1);
      }
    }
  }

  ProtoWriter rewritten_graph(const ProtoReader& main) {
    ProtoWriter body;
    body.append(without(main, {graph::kInitializer, graph::kNode, graph::kSparseInitializer, graph::kInput}));
    // An initializer that stays listed as an input becomes one that a caller may replace.
    const bool lists_all = source_.integer(model::kIrVersion) < kSeparateInitializers;
    std::set<std::string_view> unlisted;
    for (const ProtoReader& entry : main.messages(graph::kInitializer)) {
      const bool replaced = replace(entry.bytes(tensor::kName), entry, body);
      if (replaced || lists_all) unlisted.insert(entry.bytes(tensor::kName));
      if (!replaced) relocation_.carry(entry, Message::tensor, body, graph::kInitializer);
    }
    for (const ProtoReader& entry : main.messages(graph::kSparseInitializer))
      relocation_.carry(entry, Message::sparse_tensor, body, graph::kSparseInitializer);
    for (const ProtoReader& entry : main.messages(graph::kNode)) {
      const bool replaced =
          entry.bytes(node::kOpType) == "Constant" &&
          replace(entry.bytes(node::kOutput), attribute_of(entry, "value").message(attribute::kT), body);
      if (!replaced) relocation_.carry(entry, Message::node, body, graph::kNode);
    }
    for (const ProtoReader& entry : main.messages(graph::kInput)) {
      if (!unlisted.contains(entry.bytes(value_info::kName))) body.bytes(graph::kInput, entry.encoded());
    }
    return body;
  }

  /// Returns whether the tensor is a weight that was quantized.
  bool replace(std::string_view name, const ProtoReader& proto, ProtoWriter& body) {
    compressor_.note_op("Constant", name);
    const auto is_it = [&](DType dtype) { return dtype_code(dtype) == proto.integer(tensor::kDataType); };
    if (std::ranges::none_of(std::array{DType::f16, DType::bf16, DType::f32, DType::f64}, is_it)) return false;
    // Scales are left exact, which also keeps a model from being quantized twice.
    if (is_scale(name)) return false;
    const Candidate weight{std::string(name), relocation_.read(proto), uses_[name]};
    const Scheme* scheme = compressor_.scheme_for(weight);
    if (scheme == nullptr) return false;
    const Outcome outcome = compressor_.compress(weight, *scheme);
    const auto* quantized = std::get_if<Quantized>(&outcome);
    if (quantized == nullptr) return false;
    Dequantizer(weight.name, body, taken_, is_external(proto) ? &relocation_ : nullptr).write(*quantized, opset_);
    return true;
  }

  bool is_scale(std::string_view name) {
    return name.find(kPartMark) != std::string_view::npos || std::ranges::any_of(uses_[name], [](const Use& use) {
             return use.op_type == "DequantizeLinear" || use.op_type == "MatMulNBits" ||
                    use.op_type == "GatherBlockQuantized";
           });
  }

  Relocation& relocation_;
  Compressor& compressor_;
  ProtoReader source_;
  int64_t opset_ = 0;
  Names taken_;
  std::map<std::string_view, std::vector<Use>> uses_;
};

}  // namespace

uint64_t quantize_weights(const StoredModel& from, const std::filesystem::path& to, Compressor& compressor) {
  for (const Scheme& scheme : compressor.plan().schemes())
    check(std::holds_alternative<Quantize>(scheme.method),
          "ONNX weights can be quantized, but not palettized or pruned");
  check(!compressor.plan().is_joint, "only an ML Program's weights can be compressed jointly");
  Relocation relocation(from, to);
  relocation.write(Quantizer(relocation, compressor).run());
  return relocation.bytes_seen();
}

}  // namespace transom::onnx
