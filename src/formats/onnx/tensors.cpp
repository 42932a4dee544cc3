#include "formats/onnx/tensors.h"

#include <algorithm>
#include <map>

#include "formats/onnx/schema.h"
#include "io/bulk_write.h"
#include "io/foreign_files.h"
#include "support/checked.h"
#include "support/error.h"
#include "support/limits.h"
#include "support/text.h"
#include "tensor/bits.h"
#include "tensor/cast.h"

namespace transom::onnx {
namespace {

/// The size of a tensor's raw data.
int64_t stored_bytes(const ProtoReader& proto) {
  const int64_t code = proto.integer(tensor::kDataType);
  const int64_t count = element_count(proto.integers(tensor::kDims));
  if (const NarrowType* narrow = narrow_type(code)) return ceil_div(count, 8 / narrow->bits);
  return checked_mul(count, static_cast<int64_t>(byte_width(dtype_of(code))));
}

}  // namespace

Tensor TensorSource::read(const ProtoReader& proto) {
  const int64_t code = proto.integer(tensor::kDataType);
  const Ints shape = proto.integers(tensor::kDims);
  const NarrowType* narrow = narrow_type(code);
  if (narrow == nullptr) return read_as(proto, dtype_of(code), shape);
  const Tensor packed = read_as(proto, DType::u8, {stored_bytes(proto)});
  return deferred_unpacking(packed, {narrow->bits, BitOrder::lowest_first, !is_unsigned(narrow->holder)},
                            narrow->holder, shape);
}

Tensor TensorSource::read_sparse(const ProtoReader& proto) {
  const Tensor values = read(proto.message(sparse_tensor::kValues));
  const Tensor indices = cast(read(proto.message(sparse_tensor::kIndices)), DType::i64);
  const Ints shape = proto.integers(sparse_tensor::kDims);
  densified_bytes_ += checked_mul(element_count(shape), static_cast<int64_t>(byte_width(values.dtype())));
  check(densified_bytes_ <= limits::most_inflated(file_.size()),
        "the sparse tensors are too large to be made dense: the limit is {} bytes",
        limits::most_inflated(file_.size()));
  // An index is either a position in the flattened tensor or a row of coordinates.
  const Ints sizes = indices.rank() == 1 ? Ints{element_count(shape)} : shape;
  check(indices.size() == values.size() * std::ssize(sizes), "a sparse tensor's indices do not fit its values");

  Tensor dense = zero_tensor(values.dtype(), shape);
  const size_t width = byte_width(values.dtype());
  const int64_t* index = indices.data<int64_t>();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t size : sizes) {
      check(*index >= 0 && *index < size, "the sparse index {} is outside its axis", *index);
      position = position * size + *index++;
    }
    std::copy_n(values.data() + i * width, width, dense.mutable_data() + position * width);
  }
  return dense;
}

Tensor TensorSource::read_as(const ProtoReader& proto, DType dtype, const Ints& shape) {
  if (proto.integer(tensor::kDataLocation) == tensor::kExternal) {
    const Bytes bytes = external_bytes(proto);
    return tensor_from_bytes(dtype, shape, bytes.view(), bytes.owner());
  }
  if (proto.has(tensor::kRawData)) return tensor_from_bytes(dtype, shape, proto.bytes(tensor::kRawData), file_.owner());
  if (real_dtype(dtype) == DType::f32) return proto.float_tensor(tensor::kFloatData, dtype, shape, file_.owner());
  if (real_dtype(dtype) == DType::f64) return tensor_from(dtype, shape, proto.doubles(tensor::kDoubleData));
  const bool is_wide_unsigned = dtype == DType::u32 || dtype == DType::u64;
  const Ints values = proto.integers(is_wide_unsigned      ? tensor::kUint64Data
                                     : dtype == DType::i64 ? tensor::kInt64Data
                                                           : tensor::kInt32Data);
  if (!is_float(dtype)) return integer_tensor(dtype, shape, values);
  return tensor_from(dtype, shape, std::vector<uint16_t>(values.begin(), values.end()));
}

Bytes TensorSource::external_bytes(const ProtoReader& proto) {
  std::map<std::string_view, std::string_view> entries;
  for (const auto& [key, value] : proto.map(tensor::kExternalData)) entries[key] = value;
  const std::string location(entries["location"]);
  const auto number = [&](std::string_view key) {
    const std::optional<int64_t> value = entries.contains(key) ? parse_integer(entries[key]) : 0;
    if (!value || *value < 0) fail("the external data's {} is \"{}\"; export the model again", key, entries[key]);
    return *value;
  };
  const Bytes file = with_context([] { return "external data"; }, [&] { return folder_.read(location); });
  return weights_in(file, location, number("offset"), number("length") > 0 ? number("length") : stored_bytes(proto));
}

std::string external_data_name(const std::filesystem::path& model) { return model.filename().string() + ".data"; }

ProtoWriter encode_tensor(std::string_view name, const Tensor& value, OutputFile* data, std::string_view data_name,
                          int bits) {
  const int64_t nibbles = value.dtype() == DType::i8 ? tensor::kInt4 : tensor::kUint4;
  const Tensor stored = bits == 4 ? pack_bits(value, 4) : value;
  ProtoWriter encoded;
  encoded.packed(tensor::kDims, value.shape())
      .integer(tensor::kDataType, bits == 4 ? nibbles : dtype_code(value.dtype()))
      .bytes(tensor::kName, name);
  if (data == nullptr || stored.byte_size() < kSmallestExternal) return encoded.tensor(tensor::kRawData, stored);
  return encoded.append(store_externally(stored, *data, data_name)).integer(tensor::kDataLocation, tensor::kExternal);
}

ProtoWriter store_externally(const Tensor& value, OutputFile& file, std::string_view name) {
  constexpr uint64_t kPageSize = 4096;
  file.align(kPageSize);
  ProtoWriter entries;
  entries.map_entry(tensor::kExternalData, "location", name)
      .map_entry(tensor::kExternalData, "offset", std::to_string(file.position()))
      .map_entry(tensor::kExternalData, "length", std::to_string(value.byte_size()));
  FileParts parts;
  parts.append(value);
  file.write(std::move(parts));
  return entries;
}

}  // namespace transom::onnx
