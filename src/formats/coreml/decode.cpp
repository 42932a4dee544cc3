#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "base/json.h"
#include "base/proto.h"
#include "formats/coreml/package.h"
#include "formats/coreml/schema.h"

namespace transom::coreml {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestBlock = 64;

fs::path model_file_in(const fs::path& package) {
  check(fs::exists(package / "Manifest.json"), "this folder is not an .mlpackage: it has no Manifest.json");
  const Json manifest = Json::parse(Bytes::map(package / "Manifest.json").view());
  const std::string& version = manifest["fileFormatVersion"].string();
  check(version == "1.0.0", "the package has format version {}, and only 1.0.0 is supported", version);
  return path_inside(package / "Data",
                     manifest["itemInfoEntries"][manifest["rootModelIdentifier"].string()]["path"].string());
}

std::optional<ProtoReader> find_entry(const ProtoReader& message, uint32_t field, std::string_view key) {
  for (const auto& [name, encoded] : message.map(field)) {
    if (name == key) return ProtoReader(encoded);
  }
  return std::nullopt;
}

MilType decode_type(const ProtoReader& type) {
  using namespace variable;
  check(type.has(kTensorType), "values that are not tensors (lists, states) are not supported");
  const ProtoReader tensor = type.message(kTensorType);
  MilType decoded{static_cast<MilDType>(std::clamp<int64_t>(tensor.integer(kDataType), 0, 255)), {}};
  for (const ProtoReader& size : tensor.messages(kDimensions)) {
    check(size.message(kUnknownSize).integer(kVariadic) == 0, "tensors of unknown rank are not supported");
    check(size.message(kConstant).integer(kSize) >= 0, "a size is negative");
    decoded.shape.push_back(size.has(kConstant) ? size.message(kConstant).integer(kSize) : kUnknown);
  }
  check(tensor.integer(kRank) == decoded.rank(), "a type has rank {} and {} sizes", tensor.integer(kRank),
        decoded.rank());
  return decoded;
}

std::vector<Variable> decode_variables(const ProtoReader& message, uint32_t field) {
  std::vector<Variable> variables;
  for (const ProtoReader& entry : message.messages(field)) {
    variables.push_back({std::string(entry.bytes(variable::kName)), decode_type(entry.message(variable::kType))});
  }
  return variables;
}

Feature decode_feature(const ProtoReader& entry) {
  using namespace feature;
  const std::string name(entry.bytes(kName));
  const ProtoReader array = entry.message(kType).message(kMultiArrayType);
  const auto* dtype = std::ranges::find(kDataTypes, array.integer(kDataType), &std::pair<int64_t, DType>::first);
  check(dtype != std::end(kDataTypes), "the feature \"{}\" is not an array; images and classifiers are not supported",
        name);
  check(!array.has(kEnumeratedShapes), "the feature \"{}\" has enumerated shapes, which are not supported", name);
  Feature decoded{name, dtype->second, array.integers(kShape), {}};
  for (const ProtoReader& range : array.message(kShapeRange).messages(kSizeRanges)) {
    decoded.ranges.push_back({range.integer(kLowerBound), range.integer(kUpperBound)});
  }
  return decoded;
}

class BlockDecoder {
 public:
  BlockDecoder(Bytes file, fs::path folder) : file_(std::move(file)), folder_(std::move(folder)) {}

  Block decode_block(const ProtoReader& encoded, int depth) {
    check(depth < kDeepestBlock, "blocks are nested too deeply");
    Block decoded{decode_variables(encoded, block::kInputs), {}, {}};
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
  /// A value that is written inline becomes a `const` of its own, before the op.
  void decode_operation(const ProtoReader& encoded, int depth, std::vector<Operation>& list) {
    using namespace operation;
    Operation op{.type = std::string(encoded.bytes(kType)), .outputs = decode_variables(encoded, kOutputs)};
    for (const auto& [parameter, argument] : encoded.map(kInputs)) {
      std::vector<std::string>& names = op.inputs[std::string(parameter)];
      for (const ProtoReader& binding : ProtoReader(argument).messages(kArguments)) {
        names.emplace_back(binding.bytes(kBoundName));
        if (!binding.has(kBoundValue)) continue;
        const ProtoReader inlined = binding.message(kBoundValue);
        names.back() = fmt::format("inline@{}", inlined_count_++);
        decode_value(inlined,
                     list.emplace_back(Operation{
                         .type = "const", .outputs = {{names.back(), decode_type(inlined.message(value::kType))}}}));
      }
    }
    for (const ProtoReader& inner : encoded.messages(kBlocks)) op.blocks.push_back(decode_block(inner, depth + 1));
    if (op.type == "const") decode_value(find_entry(encoded, kAttributes, "val").value_or(ProtoReader()), op);
    list.push_back(std::move(op));
  }

  void decode_value(const ProtoReader& encoded, Operation& op) {
    using namespace value;
    const MilType type = decode_type(encoded.message(kType));
    check(op.outputs.size() == 1 && op.outputs[0].type == type, "it holds a value of another type than it declares");
    const ProtoReader tensor = encoded.message(kImmediateValue).message(kTensor);
    if (type.dtype == MilDType::string) {
      op.text = tensor.message(kStrings).bytes(kValues);
      return;
    }
    const DType dtype = dtype_of(type.dtype);
    if (encoded.has(kBlobFileValue)) {
      const Bytes data = blob_data(encoded.message(kBlobFileValue));
      op.value = tensor_from_bytes(dtype, type.shape, data.view(), data.owner());
    } else if (tensor.has(kBytes)) {
      op.value = tensor_from_bytes(dtype, type.shape, tensor.message(kBytes).bytes(kValues), file_.owner());
    } else if (dtype == DType::f32) {
      op.value = tensor_from(dtype, type.shape, tensor.message(kFloats).floats(kValues));
    } else if (dtype == DType::f64) {
      op.value = tensor_from(dtype, type.shape, tensor.message(kDoubles).doubles(kValues));
    } else {
      const uint32_t field = dtype == DType::boolean ? kBools : dtype == DType::i64 ? kLongInts : kInts;
      op.value = integer_tensor(dtype, type.shape, tensor.message(field).integers(kValues));
    }
  }

  Bytes blob_data(const ProtoReader& place) {
    const std::string name(place.bytes(value::kFileName));
    check(name.starts_with(blob::kModelFolder), "the weight file \"{}\" is not inside the model", name);
    if (!weight_files_.contains(name))
      weight_files_[name] = Bytes::map(path_inside(folder_, name.substr(blob::kModelFolder.size())));
    const Bytes& weights = weight_files_[name];
    const Bytes metadata = weights.slice(place.integer(value::kOffset), blob::kRecordSize);
    check(metadata.load<uint32_t>(0) == blob::kSentinel, "the weight file is damaged, or belongs to another model");
    return weights.slice(metadata.load<uint64_t>(16), metadata.load<uint64_t>(8));
  }

  Bytes file_;
  fs::path folder_;
  std::map<std::string, Bytes> weight_files_;
  int inlined_count_ = 0;
};

}  // namespace

bool looks_like_model(const Bytes& file) {
  if (!file.view().starts_with('\x08')) return false;
  return std::ranges::any_of(ProtoReader(file.view()).numbers(), [](uint32_t number) { return number >= 200; });
}

MilModel read_package(const fs::path& path) {
  const fs::path model_path = fs::is_directory(path) ? model_file_in(path) : path;
  const Bytes file = Bytes::map(model_path);
  const ProtoReader encoded(file.view());
  check(encoded.has(model::kMlProgram), "this Core ML model is {}; only ML Programs can be read",
        encoded.has(model::kNeuralNetwork) ? "a NeuralNetwork" : "of another kind");
  const int64_t version = encoded.integer(model::kSpecificationVersion);
  check(version >= kIos15 && version <= kIos26, "specification version {} is not supported", version);

  MilModel mil{.version = static_cast<int>(version)};
  const ProtoReader interface = encoded.message(model::kDescription);
  check(!interface.has(description::kState) && !interface.has(description::kFunctions),
        "models with state or several functions are not supported");
  for (const ProtoReader& input : interface.messages(description::kInput)) mil.inputs.push_back(decode_feature(input));
  for (const ProtoReader& output : interface.messages(description::kOutput))
    mil.outputs.push_back(decode_feature(output));
  for (const auto& [key, text] : interface.message(description::kMetadata).map(description::kUserDefined))
    mil.metadata.emplace(key, text);

  const std::optional<ProtoReader> main = find_entry(encoded.message(model::kMlProgram), program::kFunctions, "main");
  if (!main) fail("the program has no function \"main\"");
  mil.opset = main->bytes(function::kOpset);
  const std::optional<ProtoReader> body = find_entry(*main, function::kBlockSpecializations, mil.opset);
  if (!body) fail("the program has no block for its opset \"{}\"", mil.opset);
  mil.main = BlockDecoder(file, model_path.parent_path()).decode_block(*body, 0);
  mil.main.inputs = decode_variables(*main, function::kInputs);
  return mil;
}

}  // namespace transom::coreml
