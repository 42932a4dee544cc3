#include "formats/coreml/network/message.h"

#include "support/error.h"
#include "tensor/bits.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"

namespace transom::coreml::nn {
namespace {

Tensor dequantized(const Message& stored, const Ints& shape, int64_t channel_axis) {
  const Message quantization = stored.message("quantization");
  const int64_t bits = quantization.integer("numberOfBits");
  check(bits >= 1 && bits <= 8, "weights cannot have {} bits", bits);
  const Tensor codes =
      unpack_bits(stored.text("rawValue"), {static_cast<int>(bits), BitOrder::highest_first}, DType::u8, shape);
  const auto* code = codes.data<uint8_t>();
  Tensor result(DType::f32, shape);
  auto* out = result.mutable_data<float>();
  if (quantization.has("lookupTableQuantization")) {
    const std::vector<float> table = quantization.message("lookupTableQuantization").reals("floatValue");
    check(table.size() == size_t{1} << bits, "a table of {} entries does not suit {} bits", table.size(), bits);
    for (int64_t i = 0; i < result.size(); ++i) out[i] = table[code[i]];
    return result;
  }
  const std::vector<float> scales = quantization.message("linearQuantization").reals("scale");
  const std::vector<float> biases = quantization.message("linearQuantization").reals("bias");
  const AxisSplit channels(shape, channel_axis);
  check(biases.size() == scales.size() && (scales.size() == 1 || std::ssize(scales) == channels.length),
        "there are {} scales and {} biases for {} channels", scales.size(), biases.size(), channels.length);
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t channel = i / channels.inner % std::ssize(scales);
    out[i] = static_cast<float>(code[i]) * scales[channel] + biases[channel];
  }
  return result;
}

}  // namespace

Message::Message(std::string_view name, ProtoReader fields, std::shared_ptr<const void> owner)
    : name_(name), fields_(std::move(fields)), owner_(std::move(owner)) {
  for (const uint32_t present : fields_.numbers())
    check(field_name(name_, present).has_value(), "the field {} of {} is not supported", present, name_);
}

size_t Message::choice(std::string_view field, size_t count) const {
  const auto chosen = static_cast<size_t>(integer(field));
  check(chosen < count, "{} {} is not supported", field, integer(field));
  return chosen;
}

double Message::real(std::string_view field, double usual) const {
  const std::vector<float> values = reals(field);
  return values.empty() || values.back() == 0 ? usual : values.back();
}

Ints Message::integers(std::string_view field, Ints usual) const {
  Ints values = fields_.integers(number(field));
  if (values.empty()) return usual;
  check(usual.empty() || values.size() == usual.size(), "{} has {} entries, not {}", field, values.size(),
        usual.size());
  return values;
}

std::vector<Message> Message::messages(std::string_view field) const {
  std::vector<Message> all;
  for (ProtoReader& entry : fields_.messages(number(field))) all.emplace_back(field, std::move(entry), owner_);
  return all;
}

std::string_view Message::variant(uint32_t first) const {
  std::optional<std::string_view> found;
  for (const uint32_t present : fields_.numbers()) {
    if (present >= first) found = field_name(name_, present);
  }
  if (!found) fail("one of the {} has no kind", name_);
  return *found;
}

Tensor Message::weights(std::string_view field, const Ints& shape, int64_t channel_axis) const {
  const Message stored = weights_message(field);
  const auto read = [&] {
    if (stored.has("rawValue")) return dequantized(stored, shape, channel_axis);
    if (!stored.has("float16Value"))
      return stored.fields_.float_tensor(stored.number("floatValue"), DType::f32, shape, owner_);
    return deferred_cast(tensor_from_bytes(DType::f16, shape, stored.text("float16Value"), owner_), DType::f32);
  };
  return with_context([&] { return field; }, read);
}

Record& Record::integer(std::string_view field, int64_t value) {
  if (value != 0) fields_.integer(field_number(name_, field), value);
  return *this;
}

Record& Record::real(std::string_view field, double value) {
  fields_.real(field_number(name_, field), static_cast<float>(value));
  return *this;
}

Record& Record::text(std::string_view field, std::string_view value) {
  fields_.bytes(field_number(name_, field), value);
  return *this;
}

Record& Record::integers(std::string_view field, const Ints& values) {
  fields_.packed(field_number(name_, field), values);
  return *this;
}

Record& Record::weights(std::string_view field, const Tensor& values) {
  fields_.message(field_number(name_, field),
                  ProtoWriter().tensor(field_number("weights", "floatValue"), deferred_cast(values, DType::f32)));
  return *this;
}

Record& Record::message(const Record& inner) {
  fields_.message(field_number(name_, inner.name_), inner.fields_);
  return *this;
}

}  // namespace transom::coreml::nn
