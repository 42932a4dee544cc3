#pragma once

#include "formats/coreml/network/schema.h"
#include "io/proto.h"

// The messages of a NeuralNetwork, with their fields by name.
namespace transom::coreml::nn {

/// A message of a file. One with a field that Transom does not know is refused. An absent field reads as zero.
class Message {
 public:
  /// `owner` keeps the fields alive, so that weights can stay in place.
  Message(std::string_view name, ProtoReader fields, std::shared_ptr<const void> owner);

  std::string_view name() const { return name_; }
  bool has(std::string_view field) const { return fields_.has(number(field)); }

  int64_t integer(std::string_view field) const { return fields_.integer(number(field)); }
  bool flag(std::string_view field) const { return integer(field) != 0; }
  /// The value of an enumeration that has `count` of them.
  size_t choice(std::string_view field, size_t count) const;
  /// A stored zero stands for `usual`.
  double real(std::string_view field, double usual = 0) const;
  std::string_view text(std::string_view field) const { return fields_.bytes(number(field)); }
  Message message(std::string_view field) const { return {field, fields_.message(number(field)), owner_}; }

  Ints integers(std::string_view field, Ints usual = {}) const;
  std::vector<float> reals(std::string_view field) const { return fields_.floats(number(field)); }
  std::vector<std::string_view> texts(std::string_view field) const { return fields_.strings(number(field)); }
  std::vector<Message> messages(std::string_view field) const;

  /// The name of the field that is set, of those from the number `first` on, which exclude each other.
  std::string_view variant(uint32_t first = 0) const;

  Message weights_message(std::string_view field) const { return {"weights", fields_.message(number(field)), owner_}; }
  /// As float32. Quantized weights may have a scale for each index of `channel_axis`.
  Tensor weights(std::string_view field, const Ints& shape, int64_t channel_axis = 0) const;

 private:
  uint32_t number(std::string_view field) const { return field_number(name_, field); }

  std::string_view name_;
  ProtoReader fields_;
  std::shared_ptr<const void> owner_;
};

/// A message being written.
class Record {
 public:
  explicit Record(std::string_view name) : name_(name) {}

  Record& integer(std::string_view field, int64_t value);
  Record& flag(std::string_view field, bool value) { return integer(field, value ? 1 : 0); }
  Record& real(std::string_view field, double value);
  Record& text(std::string_view field, std::string_view value);
  Record& integers(std::string_view field, const Ints& values);
  Record& weights(std::string_view field, const Tensor& values);
  /// As the field of its name.
  Record& message(const Record& inner);

  std::string_view name() const { return name_; }
  const ProtoWriter& fields() const { return fields_; }

 private:
  std::string_view name_;
  ProtoWriter fields_;
};

}  // namespace transom::coreml::nn
