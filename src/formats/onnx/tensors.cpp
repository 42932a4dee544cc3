#include "formats/onnx/tensors.h"

#include "base/cast.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/schema.h"

namespace transom::onnx {

Tensor TensorSource::read(const ProtoReader& proto) {
  const DType dtype = dtype_of(proto.integer(tensor::kDataType));
  const Ints shape = proto.integers(tensor::kDims);
  if (proto.integer(tensor::kDataLocation) == tensor::kExternal) {
    const Bytes bytes = external_bytes(proto);
    return tensor_from_bytes(dtype, shape, bytes.view(), bytes.owner());
  }
  if (proto.has(tensor::kRawData)) return tensor_from_bytes(dtype, shape, proto.bytes(tensor::kRawData), file_.owner());
  if (real_dtype(dtype) == DType::f32) return tensor_from(dtype, shape, proto.floats(tensor::kFloatData));
  if (real_dtype(dtype) == DType::f64) return tensor_from(dtype, shape, proto.doubles(tensor::kDoubleData));
  const Ints values = proto.integers(dtype == DType::i64 ? tensor::kInt64Data : tensor::kInt32Data);
  if (!is_float(dtype)) return integer_tensor(dtype, shape, values);
  return tensor_from(dtype, shape, std::vector<uint16_t>(values.begin(), values.end()));
}

Bytes TensorSource::external_bytes(const ProtoReader& proto) {
  std::map<std::string_view, std::string_view> entries;
  for (const auto& [key, value] : proto.map(tensor::kExternalData)) entries[key] = value;
  const std::string location(entries["location"]);
  if (!external_files_.contains(location)) external_files_[location] = Bytes::map(path_inside(folder_, location));
  const Bytes& file = external_files_[location];
  const auto number = [&](std::string_view key, uint64_t fallback) -> uint64_t {
    if (!entries.contains(key)) return fallback;
    const std::optional<int64_t> value = parse_integer(entries[key]);
    if (!value) fail("the external data's {} is \"{}\"", key, entries[key]);
    return *value;
  };
  const uint64_t offset = number("offset", 0);
  return with_context([&] { return location; },
                      [&] { return file.slice(offset, number("length", file.size() - offset)); });
}

std::string external_data_name(const std::filesystem::path& model) { return model.filename().string() + ".data"; }

ProtoWriter store_externally(const Tensor& value, OutputFile& file, std::string_view name) {
  constexpr uint64_t kPageSize = 4096;
  file.align(kPageSize);
  ProtoWriter entries;
  entries.map_entry(tensor::kExternalData, "location", name)
      .map_entry(tensor::kExternalData, "offset", std::to_string(file.position()))
      .map_entry(tensor::kExternalData, "length", std::to_string(value.byte_size()));
  file.write(bytes_of(value));
  return entries;
}

}  // namespace transom::onnx
