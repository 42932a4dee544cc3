#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "base/proto.h"
#include "formats/coreml/package.h"
#include "formats/coreml/schema.h"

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

/// Lays out the weight file as tensors are added, and writes it at the end.
class Blobs {
 public:
  /// Returns the offset of the tensor's metadata.
  uint64_t add(const Tensor& tensor) {
    const uint64_t offset = end_;
    tensors_.push_back(tensor);
    end_ += blob::kRecordSize + (tensor.byte_size() + blob::kRecordSize - 1) / blob::kRecordSize * blob::kRecordSize;
    return offset;
  }

  void write(const fs::path& path) const {
    OutputFile file(path);
    const auto write_record = [&](auto... fields) {
      std::string record;
      (append_bytes(record, fields), ...);
      file.write(record);
      file.align(blob::kRecordSize);
    };
    write_record(static_cast<uint32_t>(tensors_.size()), blob::kVersion);
    for (const Tensor& tensor : tensors_) {
      file.align(blob::kRecordSize);
      write_record(blob::kSentinel, tensor.dtype() == DType::f16 ? blob::kFp16 : blob::kFp32,
                   uint64_t{tensor.byte_size()}, file.position() + blob::kRecordSize);
      file.write(bytes_of(tensor));
    }
    file.close();
  }

 private:
  Tensors tensors_;
  uint64_t end_ = blob::kRecordSize;
};

ProtoWriter holding(uint32_t field, const ProtoWriter& message) { return ProtoWriter().message(field, message); }

ProtoWriter encode(const MilType& type) {
  using namespace variable;
  ProtoWriter tensor;
  tensor.integer(kDataType, static_cast<int64_t>(type.dtype));
  if (type.rank() > 0) tensor.integer(kRank, type.rank());
  for (const int64_t size : type.shape) {
    tensor.message(kDimensions, size == kUnknown ? holding(kUnknownSize, {})
                                                 : holding(kConstant, ProtoWriter().integer(kSize, size)));
  }
  return holding(kTensorType, tensor);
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

ProtoWriter constant_value(const Operation& op, Blobs& blobs) {
  using namespace value;
  const MilType& type = op.outputs[0].type;
  if (type.dtype == MilDType::string) return text_value(op.text);
  if (!is_float(op.value.dtype()))
    return immediate(type, type.dtype == MilDType::boolean ? kBools : kInts,
                     ProtoWriter().packed(kValues, to_ints(op.value)));
  if (op.value.size() < kSmallestBlob)
    return immediate(type, type.dtype == MilDType::fp16 ? kBytes : kFloats, ProtoWriter().tensor(kValues, op.value));
  ProtoWriter place;
  place.bytes(kFileName, fmt::format("{}{}", blob::kModelFolder, kWeightFile))
      .integer(kOffset, static_cast<int64_t>(blobs.add(op.value)));
  return holding(kType, encode(type)).message(kBlobFileValue, place);
}

ProtoWriter encode(const Block& body, bool with_inputs, Blobs& blobs);

ProtoWriter encode(const Operation& op, Blobs& blobs) {
  using namespace operation;
  ProtoWriter encoded;
  encoded.bytes(kType, op.type);
  for (const auto& [parameter, names] : op.inputs) {
    ProtoWriter argument;
    for (const std::string& name : names) argument.message(kArguments, ProtoWriter().bytes(kBoundName, name));
    encoded.map_entry(kInputs, parameter, argument);
  }
  for (const Variable& output : op.outputs) encoded.message(kOutputs, encode(output));
  for (const Block& inner : op.blocks) encoded.message(kBlocks, encode(inner, true, blobs));
  encoded.map_entry(kAttributes, "name", text_value(op.outputs[0].name));
  if (op.type == "const") encoded.map_entry(kAttributes, "val", constant_value(op, blobs));
  return encoded;
}

ProtoWriter encode(const Block& body, bool with_inputs, Blobs& blobs) {
  ProtoWriter encoded;
  for (size_t i = 0; with_inputs && i < body.inputs.size(); ++i)
    encoded.message(block::kInputs, encode(body.inputs[i]));
  for (const std::string& name : body.outputs) encoded.bytes(block::kOutputs, name);
  for (const Operation& op : body.operations) encoded.message(block::kOperations, encode(op, blobs));
  return encoded;
}

ProtoWriter encode(const MilModel& mil, Blobs& blobs) {
  ProtoWriter main;
  for (const Variable& input : mil.main.inputs) main.message(function::kInputs, encode(input));
  main.bytes(function::kOpset, mil.opset)
      .map_entry(function::kBlockSpecializations, mil.opset, encode(mil.main, false, blobs));
  return encode_description(mil).message(model::kMlProgram,
               ProtoWriter().integer(program::kVersion, 1).map_entry(program::kFunctions, "main", main));
}

}  // namespace

void write_package(const MilModel& model, const fs::path& path) {
  const fs::path folder = path / "Data" / "com.apple.CoreML";
  std::error_code error;
  fs::create_directories((folder / kWeightFile).parent_path(), error);
  check(!error, "cannot write {}: {}", path.filename().string(), error.message());

  Blobs blobs;
  OutputFile file(folder / "model.mlmodel");
  encode(model, blobs).write_to(file);
  file.close();
  blobs.write(folder / kWeightFile);
  write_file(path / "Manifest.json", kManifest);
}

}  // namespace transom::coreml
