#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/output.h"
#include "tensor/tensor.h"

namespace transom {

/// The fields of one protobuf message, read without a schema and without copying. Malformed data is an `Error`.
class ProtoReader {
 public:
  ProtoReader() = default;
  explicit ProtoReader(std::string_view bytes);

  /// The whole message, as it was given.
  std::string_view encoded() const { return encoded_; }
  /// The field numbers present, in order, with repeats.
  std::vector<uint32_t> numbers() const;
  bool has(uint32_t number) const;

  // An absent field reads as zero or empty.
  int64_t integer(uint32_t number) const;
  std::string_view bytes(uint32_t number) const;
  ProtoReader message(uint32_t number) const { return ProtoReader(bytes(number)); }

  // Repeated numbers may be packed or not.
  Ints integers(uint32_t number) const;
  std::vector<float> floats(uint32_t number) const;
  std::vector<double> doubles(uint32_t number) const;
  /// The same as `floats`, but in place if they are packed. `owner` keeps the message alive.
  Tensor float_tensor(uint32_t number, DType dtype, Ints shape, std::shared_ptr<const void> owner) const;
  std::vector<std::string_view> strings(uint32_t number) const;
  std::vector<ProtoReader> messages(uint32_t number) const;
  /// A map with string keys, whose values are strings or encoded messages.
  std::vector<std::pair<std::string_view, std::string_view>> map(uint32_t number) const;

  /// The encoded message without any field of this number.
  std::string without(uint32_t number) const;

 private:
  enum class Wire : uint8_t { varint, fixed, delimited };
  struct Field {
    uint32_t number;
    Wire wire;
    int64_t varint;
    std::string_view payload;
    std::string_view encoded;
  };

  std::vector<const Field*> fields(uint32_t number) const;
  /// Null if there are none or several.
  const Field* only_field(uint32_t number) const;
  template <class T>
  std::vector<T> fixed_width(uint32_t number) const;

  std::string_view encoded_;
  std::vector<Field> fields_;
};

/// Builds a protobuf message. Large tensors are held by reference, and only copied when the message is written.
class ProtoWriter {
 public:
  ProtoWriter& integer(uint32_t number, int64_t value);
  ProtoWriter& real(uint32_t number, float value);
  ProtoWriter& wide_real(uint32_t number, double value);
  ProtoWriter& bytes(uint32_t number, std::string_view value);
  /// The tensor's raw elements, which is also the packed form of floats and doubles.
  ProtoWriter& tensor(uint32_t number, const Tensor& value);
  ProtoWriter& packed(uint32_t number, const Ints& values);
  ProtoWriter& message(uint32_t number, const ProtoWriter& value);
  ProtoWriter& map_entry(uint32_t number, std::string_view key, const ProtoWriter& value);
  ProtoWriter& map_entry(uint32_t number, std::string_view key, std::string_view value);
  /// Adds fields that are already encoded.
  ProtoWriter& append(std::string_view fields);
  ProtoWriter& append(const ProtoWriter& fields);

  uint64_t size() const { return encoded_.size() + deferred_size_; }
  void write_to(OutputFile& file) const;

 private:
  void begin_delimited(uint32_t number, uint64_t length);

  std::string encoded_;
  /// Each tensor belongs at its offset in `encoded_`.
  std::vector<std::pair<size_t, Tensor>> deferred_;
  uint64_t deferred_size_ = 0;
};

/// Why the bytes are no protobuf message. Empty if they are one.
std::string fault_in_message(std::string_view bytes);
inline bool is_message(std::string_view bytes) { return fault_in_message(bytes).empty(); }

}  // namespace transom
