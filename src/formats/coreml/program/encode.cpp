#include <algorithm>
#include <set>

#include "export/weight_table.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/schema.h"
#include "io/bulk_write.h"
#include "io/proto.h"
#include "support/error.h"
#include "tensor/bits.h"
#include "tensor/cast.h"

namespace transom::coreml {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSmallestBlob = 10;
constexpr std::string_view kWeightFile = "weights/weight.bin";

// The identifiers only have to differ within a package, so fixed ones keep the output repeatable.
constexpr std::string_view kManifest = R"({
    "fileFormatVersion": "1.0.0",
    "itemInfoEntries": {
        "7a0b2f0e-51c4-4a57-9d1e-3c6e8f4b0001": {
            "author": "com.apple.CoreML",
            "description": "CoreML Model Specification",
            "name": "model.mlmodel",
            "path": "com.apple.CoreML/model.mlmodel"
        },
        "7a0b2f0e-51c4-4a57-9d1e-3c6e8f4b0002": {
            "author": "com.apple.CoreML",
            "description": "CoreML Model Weights",
            "name": "weights",
            "path": "com.apple.CoreML/weights"
        }
    },
    "rootModelIdentifier": "7a0b2f0e-51c4-4a57-9d1e-3c6e8f4b0001"
}
)";

struct BlobType {
  MilDType dtype;
  uint32_t code;
  int since = kIos15;
};

constexpr BlobType kBlobTypes[] = {
    {MilDType::fp16, 1},   {MilDType::fp32, 2},           {MilDType::uint8, 3},           {MilDType::int8, 4},
    {MilDType::bf16, 5},   {MilDType::int16, 6, kIos18},  {MilDType::uint16, 7, kIos18},  {MilDType::int4, 8},
    {MilDType::uint1, 9},  {MilDType::uint2, 10},         {MilDType::uint4, 11},          {MilDType::uint3, 12},
    {MilDType::uint6, 13}, {MilDType::int32, 14, kIos18}, {MilDType::uint32, 15, kIos18},
};

/// The elements as a file holds them, which for some types is narrower than in memory.
Tensor stored_form(const Tensor& value, MilDType dtype) {
  const int bits = bit_width(dtype);
  return bits == 8 * static_cast<int>(byte_width(value.dtype())) ? value : pack_bits(value, bits);
}

/// Lays out the weight file as tensors are added, and writes it at the end.
class Blobs {
 public:
  /// Returns the offset of the tensor's metadata, which equal tensors share.
  uint64_t add(const Tensor& tensor, const BlobType& type) {
    const Tensor stored = stored_form(tensor, type.dtype);
    const uint64_t offset = offsets_.try_emplace({weights_.add(stored), type.code, tensor.size()}, end_).first->second;
    if (offset != end_) return offset;
    blobs_.push_back({stored, type.code, 8 * stored.byte_size() - tensor.size() * bit_width(type.dtype)});
    end_ += blob::kRecordSize + (stored.byte_size() + blob::kRecordSize - 1) / blob::kRecordSize * blob::kRecordSize;
    return offset;
  }

  void write(const fs::path& path) const {
    FileParts parts;
    const auto add_record = [&](auto... fields) {
      std::string record;
      (append_bytes(record, fields), ...);
      parts.append(record);
      parts.align(blob::kRecordSize);
    };
    add_record(static_cast<uint32_t>(blobs_.size()), blob::kVersion);
    for (const auto& [data, code, unused_bits] : blobs_) {
      parts.align(blob::kRecordSize);
      add_record(blob::kSentinel, code, uint64_t{data.byte_size()}, parts.size() + blob::kRecordSize, unused_bits);
      parts.append(data);
    }
    OutputFile file(path);
    file.write(std::move(parts));
    file.close();
  }

 private:
  struct Blob {
    Tensor data;
    uint32_t code;
    uint64_t unused_bits;
  };

  std::vector<Blob> blobs_;
  WeightTable weights_;
  /// By position among the weights, type and length.
  std::map<std::tuple<size_t, uint32_t, int64_t>, uint64_t> offsets_;
  uint64_t end_ = blob::kRecordSize;
};

ProtoWriter holding(uint32_t field, const ProtoWriter& message) { return ProtoWriter().message(field, message); }

ProtoWriter dimension(int64_t size) {
  using namespace variable;
  return size == kUnknown ? holding(kUnknownSize, {}) : holding(kConstant, ProtoWriter().integer(kSize, size));
}

ProtoWriter tensor_type(MilDType dtype, const Ints& shape) {
  using namespace variable;
  ProtoWriter tensor;
  tensor.integer(kDataType, static_cast<int64_t>(dtype));
  if (!shape.empty()) tensor.integer(kRank, std::ssize(shape));
  for (const int64_t size : shape) tensor.message(kDimensions, dimension(size));
  return holding(kTensorType, tensor);
}

ProtoWriter encode(const MilType& type) {
  using namespace variable;
  ProtoWriter tensor = tensor_type(type.dtype, type.shape);
  if (type.kind == MilKind::list)
    return holding(kListType, holding(kElementType, tensor).message(kLength, dimension(type.length)));
  if (type.kind == MilKind::state) return holding(kStateType, holding(kWrappedType, tensor));
  if (type.kind == MilKind::dictionary)
    return holding(kDictionaryType, holding(kKeyType, tensor).message(kValueType, tensor_type(MilDType::fp64, {})));
  return tensor;
}

ProtoWriter encode(const Variable& named) {
  return ProtoWriter().bytes(variable::kName, named.name).message(variable::kType, encode(named.type));
}

ProtoWriter immediate(const MilType& type, uint32_t field, const ProtoWriter& values) {
  return holding(value::kType, encode(type))
      .message(value::kImmediateValue, holding(value::kTensor, holding(field, values)));
}

ProtoWriter text_value(std::string_view text) {
  return immediate({MilDType::string, {}}, value::kStrings, ProtoWriter().bytes(value::kValues, text));
}

ProtoWriter tensor_value(const MilType& type, const Tensor& tensor) {
  using namespace value;
  const auto as_numbers = [&](uint32_t field) {
    return immediate(type, field, ProtoWriter().packed(kValues, to_ints(tensor)));
  };
  const auto as_bytes = [&](uint32_t field) {
    return immediate(type, field, ProtoWriter().tensor(kValues, stored_form(tensor, type.dtype)));
  };
  switch (type.dtype) {
    case MilDType::boolean: return as_numbers(kBools);
    case MilDType::int16:
    case MilDType::uint16:
    case MilDType::int32: return as_numbers(kInts);
    case MilDType::int64: return as_numbers(kLongInts);
    case MilDType::fp32: return as_bytes(kFloats);
    case MilDType::fp64: return as_bytes(kDoubles);
    default: return as_bytes(kBytes);
  }
}

ProtoWriter labels_value(const Operation& op) {
  using namespace value;
  MilType type = op.outputs[0].type;
  ProtoWriter list;
  if (type.dtype == MilDType::string) {
    for (const std::string& label : op.texts) list.message(kValues, text_value(label));
    type.length = std::ssize(op.texts);
  } else {
    for (const int64_t label : to_ints(op.value))
      list.message(kValues, immediate({MilDType::int64, {}}, kLongInts, ProtoWriter().packed(kValues, {label})));
    type.length = op.value.size();
  }
  return holding(kType, encode(type)).message(kImmediateValue, holding(kList, list));
}

/// Whether a device wants this parameter as a value, and not as the name of a `const`.
bool is_written_inline(const Operation& op, std::string_view parameter, const std::string& name) {
  return name.starts_with(kInlinePrefix) || op.type.starts_with("constexpr_") ||
         (op.type == "classify" && parameter == "classes") ||
         (op.type == "reshape_like" && parameter != "x" && parameter != "ref_tensors");
}

class FunctionEncoder {
 public:
  FunctionEncoder(const MilModel& model, Blobs& blobs) : model_(model), blobs_(blobs) { note_uses(model.main); }

  ProtoWriter run() && {
    ProtoWriter main;
    for (const Variable& input : model_.main.inputs) main.message(function::kInputs, encode(input));
    return main.bytes(function::kOpset, model_.opset)
        .map_entry(function::kBlockSpecializations, model_.opset, encode_block(model_.main));
  }

 private:
  void note_uses(const Block& body) {
    for (const Operation& op : body.operations) {
      for (const auto& [parameter, names] : op.inputs) {
        for (const std::string& name : names)
          (is_written_inline(op, parameter, name) ? used_inline_ : used_by_name_).insert(name);
      }
      for (const Block& inner : op.blocks) note_uses(inner);
    }
    used_by_name_.insert(body.outputs.begin(), body.outputs.end());
  }

  ProtoWriter encode_block(const Block& body) {
    ProtoWriter encoded;
    for (size_t i = 0; &body != &model_.main && i < body.inputs.size(); ++i)
      encoded.message(block::kInputs, encode(body.inputs[i]));
    for (const std::string& name : body.outputs) encoded.bytes(block::kOutputs, name);
    for (const Operation& op : body.operations) {
      if (op.type == "const") {
        const std::string& name = op.outputs[0].name;
        constants_[name] = constant_value(op);
        if (used_inline_.contains(name) && !used_by_name_.contains(name)) continue;
      }
      encoded.message(block::kOperations, encode_operation(op));
    }
    // Another block may use the same names.
    for (const Operation& op : body.operations) {
      if (op.type == "const") constants_.erase(op.outputs[0].name);
    }
    return encoded;
  }

  ProtoWriter encode_operation(const Operation& op) {
    using namespace operation;
    ProtoWriter encoded;
    encoded.bytes(kType, op.type);
    for (const auto& [parameter, names] : op.inputs) {
      if (takes_attributes(op)) {
        check(names.size() == 1 && constants_.contains(names[0]), "{} needs a constant {}", op.type, parameter);
        encoded.map_entry(kAttributes, parameter, constants_.at(names[0]));
        continue;
      }
      ProtoWriter argument;
      for (const std::string& name : names) {
        argument.message(kArguments, constants_.contains(name) && is_written_inline(op, parameter, name)
                                         ? holding(kBoundValue, constants_.at(name))
                                         : ProtoWriter().bytes(kBoundName, name));
      }
      encoded.map_entry(kInputs, parameter, argument);
    }
    for (const Variable& output : op.outputs) encoded.message(kOutputs, encode(output));
    for (const Block& inner : op.blocks) encoded.message(kBlocks, encode_block(inner));
    encoded.map_entry(kAttributes, "name", text_value(name_of(op)));
    if (op.type == "const") encoded.map_entry(kAttributes, "val", constants_.at(op.outputs[0].name));
    return encoded;
  }

  /// The ops of iOS 16 that decompress weights do. iOS 18 defines all but one of them anew.
  bool takes_attributes(const Operation& op) const {
    return op.type.starts_with("constexpr_") &&
           (opset_version(model_) < kIos18 || op.type == "constexpr_affine_dequantize");
  }

  std::string name_of(const Operation& op) {
    if (!op.name.empty()) return op.name;
    return op.outputs.empty() ? fmt::format("{}_{}", op.type, unnamed_count_++) : op.outputs[0].name;
  }

  ProtoWriter constant_value(const Operation& op) {
    using namespace value;
    const MilType& type = op.outputs[0].type;
    if (type.kind == MilKind::list) return labels_value(op);
    if (type.dtype == MilDType::string) return text_value(op.text);
    const auto* blob_type = std::ranges::find(kBlobTypes, type.dtype, &BlobType::dtype);
    if (op.value.size() < kSmallestBlob || blob_type == std::end(kBlobTypes) || model_.version < blob_type->since)
      return tensor_value(type, op.value);
    ProtoWriter place;
    place.bytes(kFileName, fmt::format("{}{}", blob::kModelFolder, kWeightFile))
        .integer(kOffset, static_cast<int64_t>(blobs_.add(op.value, *blob_type)));
    return holding(kType, encode(type)).message(kBlobFileValue, place);
  }

  const MilModel& model_;
  Blobs& blobs_;
  std::set<std::string> used_inline_;
  std::set<std::string> used_by_name_;
  /// The encoded value of each `const` in scope.
  std::map<std::string, ProtoWriter> constants_;
  int unnamed_count_ = 0;
};

}  // namespace

void write_package(std::span<const MilModel> functions, const fs::path& path) {
  std::vector<const Description*> described;
  for (const MilModel& function : functions) described.push_back(&function);
  const bool is_plain = functions.size() == 1 && functions[0].function == kMainFunction;
  write_package(functions, is_plain ? encode_description(functions[0]) : encode_description(described), path);
}

ProtoWriter described_like(const Container& original, int version) {
  const std::string described = original.model.without(model::kMlProgram);
  return ProtoWriter()
      .integer(model::kSpecificationVersion, version)
      .append(ProtoReader(described).without(model::kSpecificationVersion));
}

fs::path start_package(const fs::path& path) {
  const fs::path folder = path / "Data" / "com.apple.CoreML";
  std::error_code error;
  fs::create_directories((folder / kWeightFile).parent_path(), error);
  check(!error, "cannot write {}: {}", path.filename().string(), error.message());
  write_file(path / "Manifest.json", kManifest);
  return folder / "model.mlmodel";
}

void write_package(std::span<const MilModel> functions, ProtoWriter described, const fs::path& path) {
  const fs::path model_path = start_package(path);
  Blobs blobs;
  OutputFile file(model_path);
  ProtoWriter encoded;
  encoded.integer(program::kVersion, 1);
  for (const MilModel& function : functions)
    encoded.map_entry(program::kFunctions, function.function, FunctionEncoder(function, blobs).run());
  described.message(model::kMlProgram, encoded).write_to(file);
  file.close();
  blobs.write(model_path.parent_path() / kWeightFile);
}

}  // namespace transom::coreml
