#include "io/proto.h"

#include <algorithm>
#include <cstring>

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "io/bulk_write.h"
#include "io/foreign_files.h"
#include "support/error.h"
#include "support/limits.h"

namespace transom {
namespace {

constexpr size_t kSmallestDeferred = 4096;

[[noreturn]] void malformed() { fail("the protobuf data is truncated or damaged; {}", kFetchAgain); }

}  // namespace

ProtoReader::ProtoReader(std::string_view bytes) : encoded_(bytes) {
  try {
    protozero::pbf_reader reader(bytes.data(), bytes.size());
    for (const char* start = bytes.data(); reader.next(); start = reader.data().data()) {
      Field field{reader.tag(), Wire::fixed, 0, {}, {}};
      if (reader.wire_type() == protozero::pbf_wire_type::varint) {
        field.wire = Wire::varint;
        field.varint = reader.get_int64();
      } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
        const protozero::data_view payload = reader.get_view();
        field.wire = Wire::delimited;
        field.payload = {payload.data(), payload.size()};
      } else {
        const char* payload = reader.data().data();
        reader.skip();
        field.payload = {payload, reader.data().data()};
      }
      field.encoded = {start, reader.data().data()};
      check(fields_.size() < limits::kParts, "a message has more nodes or other fields than the limit of {}",
            limits::kParts);
      fields_.push_back(field);
    }
  } catch (const protozero::exception&) {
    malformed();
  }
}

std::vector<const ProtoReader::Field*> ProtoReader::fields(uint32_t number) const {
  std::vector<const Field*> found;
  for (const Field& field : fields_) {
    if (field.number == number) found.push_back(&field);
  }
  return found;
}

const ProtoReader::Field* ProtoReader::only_field(uint32_t number) const {
  if (std::ranges::count(fields_, number, &Field::number) != 1) return nullptr;
  return &*std::ranges::find(fields_, number, &Field::number);
}

std::vector<uint32_t> ProtoReader::numbers() const {
  std::vector<uint32_t> numbers;
  numbers.reserve(fields_.size());
  for (const Field& field : fields_) numbers.push_back(field.number);
  return numbers;
}

bool ProtoReader::has(uint32_t number) const {
  return std::ranges::find(fields_, number, &Field::number) != fields_.end();
}

int64_t ProtoReader::integer(uint32_t number) const {
  if (const Field* field = only_field(number); field != nullptr && field->wire == Wire::varint) return field->varint;
  const Ints values = integers(number);
  return values.empty() ? 0 : values.back();
}

std::string_view ProtoReader::bytes(uint32_t number) const {
  std::string_view last;
  for (const Field& field : fields_) {
    if (field.number != number) continue;
    if (field.wire != Wire::delimited) malformed();
    last = field.payload;
  }
  return last;
}

Ints ProtoReader::integers(uint32_t number) const {
  Ints values;
  for (const Field* field : fields(number)) {
    if (field->wire == Wire::fixed) malformed();
    if (field->wire == Wire::varint) values.push_back(field->varint);
    const char* at = field->payload.data();
    const char* end = at + field->payload.size();
    try {
      while (at != end) values.push_back(static_cast<int64_t>(protozero::decode_varint(&at, end)));
    } catch (const protozero::exception&) {
      malformed();
    }
  }
  return values;
}

template <class T>
std::vector<T> ProtoReader::fixed_width(uint32_t number) const {
  std::vector<T> values;
  for (const Field* field : fields(number)) {
    if (field->wire == Wire::varint || field->payload.size() % sizeof(T) != 0) malformed();
    const size_t before = values.size();
    values.resize(before + field->payload.size() / sizeof(T));
    std::ranges::copy(field->payload, reinterpret_cast<char*>(values.data() + before));
  }
  return values;
}

std::vector<float> ProtoReader::floats(uint32_t number) const { return fixed_width<float>(number); }

std::vector<double> ProtoReader::doubles(uint32_t number) const { return fixed_width<double>(number); }

Tensor ProtoReader::float_tensor(uint32_t number, DType dtype, Ints shape, std::shared_ptr<const void> owner) const {
  if (const Field* field = only_field(number); field != nullptr && field->wire == Wire::delimited)
    return tensor_from_bytes(dtype, std::move(shape), field->payload, std::move(owner));
  return tensor_from(dtype, std::move(shape), floats(number));
}

std::vector<std::string_view> ProtoReader::strings(uint32_t number) const {
  std::vector<std::string_view> values;
  for (const Field* field : fields(number)) {
    if (field->wire != Wire::delimited) malformed();
    values.push_back(field->payload);
  }
  return values;
}

std::vector<ProtoReader> ProtoReader::messages(uint32_t number) const {
  std::vector<ProtoReader> values;
  for (const std::string_view payload : strings(number)) values.emplace_back(payload);
  return values;
}

std::vector<std::pair<std::string_view, std::string_view>> ProtoReader::map(uint32_t number) const {
  std::vector<std::pair<std::string_view, std::string_view>> entries;
  for (const ProtoReader& entry : messages(number)) entries.emplace_back(entry.bytes(1), entry.bytes(2));
  return entries;
}

std::string ProtoReader::without(uint32_t number) const {
  std::string rest;
  for (const Field& field : fields_) {
    if (field.number != number) rest += field.encoded;
  }
  return rest;
}

void ProtoWriter::begin_delimited(uint32_t number, uint64_t length) {
  const auto wire = static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited);
  protozero::add_varint_to_buffer(&encoded_, number << 3 | wire);
  protozero::add_varint_to_buffer(&encoded_, length);
}

ProtoWriter& ProtoWriter::integer(uint32_t number, int64_t value) {
  protozero::pbf_writer(encoded_).add_int64(number, value);
  return *this;
}

ProtoWriter& ProtoWriter::real(uint32_t number, float value) {
  protozero::pbf_writer(encoded_).add_float(number, value);
  return *this;
}

ProtoWriter& ProtoWriter::wide_real(uint32_t number, double value) {
  protozero::pbf_writer(encoded_).add_double(number, value);
  return *this;
}

ProtoWriter& ProtoWriter::bytes(uint32_t number, std::string_view value) {
  begin_delimited(number, value.size());
  return append(value);
}

ProtoWriter& ProtoWriter::tensor(uint32_t number, const Tensor& value) {
  if (value.byte_size() < kSmallestDeferred) return bytes(number, bytes_of(value));
  begin_delimited(number, value.byte_size());
  deferred_.emplace_back(encoded_.size(), value);
  deferred_size_ += value.byte_size();
  return *this;
}

ProtoWriter& ProtoWriter::packed(uint32_t number, const Ints& values) {
  protozero::pbf_writer(encoded_).add_packed_int64(number, values.begin(), values.end());
  return *this;
}

ProtoWriter& ProtoWriter::message(uint32_t number, const ProtoWriter& value) {
  begin_delimited(number, value.size());
  return append(value);
}

ProtoWriter& ProtoWriter::map_entry(uint32_t number, std::string_view key, const ProtoWriter& value) {
  return message(number, ProtoWriter().bytes(1, key).message(2, value));
}

ProtoWriter& ProtoWriter::map_entry(uint32_t number, std::string_view key, std::string_view value) {
  return message(number, ProtoWriter().bytes(1, key).bytes(2, value));
}

ProtoWriter& ProtoWriter::append(std::string_view fields) {
  encoded_ += fields;
  return *this;
}

ProtoWriter& ProtoWriter::append(const ProtoWriter& fields) {
  for (const auto& [offset, tensor] : fields.deferred_) deferred_.emplace_back(encoded_.size() + offset, tensor);
  deferred_size_ += fields.deferred_size_;
  return append(fields.encoded_);
}

void ProtoWriter::write_to(OutputFile& file) const {
  const std::string_view encoded = encoded_;
  FileParts parts;
  size_t written = 0;
  for (const auto& [offset, tensor] : deferred_) {
    parts.append(encoded.substr(written, offset - written));
    parts.append(tensor);
    written = offset;
  }
  parts.append(encoded.substr(written));
  file.write(std::move(parts));
}

std::string fault_in_message(std::string_view bytes) {
  try {
    ProtoReader(bytes).numbers();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace transom
