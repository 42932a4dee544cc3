#include "fuzz/mutate.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <optional>
#include <random>
#include <tuple>

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "fuzz/bundle.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace transom::fuzz {
namespace {

using Wire = protozero::pbf_wire_type;

struct Field {
  uint32_t number;
  Wire wire;
  /// Unless it is delimited.
  uint64_t bits = 0;
  std::string payload;
};

/// Nothing if the bytes are not a message. A string may pass for one, which does no harm.
std::vector<Field> decode(std::string_view bytes) try {
  std::vector<Field> fields;
  for (protozero::pbf_reader in(bytes.data(), bytes.size()); in.next();) {
    Field& field = fields.emplace_back(Field{in.tag(), in.wire_type()});
    if (field.wire == Wire::varint) field.bits = in.get_uint64();
    if (field.wire == Wire::fixed32) field.bits = in.get_fixed32();
    if (field.wire == Wire::fixed64) field.bits = in.get_fixed64();
    if (field.wire == Wire::length_delimited) field.payload = in.get_string();
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string encode(const std::vector<Field>& fields) {
  std::string bytes;
  protozero::pbf_writer out(bytes);
  for (const Field& field : fields) {
    if (field.wire == Wire::varint) out.add_uint64(field.number, field.bits);
    if (field.wire == Wire::fixed32) out.add_fixed32(field.number, static_cast<uint32_t>(field.bits));
    if (field.wire == Wire::fixed64) out.add_fixed64(field.number, field.bits);
    if (field.wire == Wire::length_delimited) out.add_string(field.number, field.payload);
  }
  return bytes;
}

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

class Mutator {
 public:
  explicit Mutator(unsigned seed) : engine_(seed) {}

  void change(Bundle& bundle) {
    Entry& entry = bundle[choose_by_size(bundle, [](const Entry& each) {
      return each.name.ends_with(".bin") || each.name.ends_with("debug_pkl") ? 64 : each.contents.size();
    })];
    whole_ = entry.contents;
    const bool is_text = std::ranges::all_of(whole_, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); });
    if (whole_.empty() || chance(8)) return change_bytes(entry.contents);
    if (entry.name.ends_with(".onnx") || entry.name.ends_with(".mlmodel")) return change_message(entry.contents);
    is_text ? change_text(entry.contents) : change_bytes(entry.contents);
  }

 private:
  size_t below(size_t count) { return engine_() % count; }
  bool chance(size_t one_in) { return below(one_in) == 0; }

  template <class Items, class Size>
  size_t choose_by_size(const Items& items, Size size_of) {
    std::vector<double> weights;
    for (const auto& item : items) weights.push_back(static_cast<double>(size_of(item)) + 4);
    return std::discrete_distribution<size_t>(weights.begin(), weights.end())(engine_);
  }

  int64_t awkward_integer() {
    constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
    constexpr int64_t kLarge[] = {64, 255, 65536, (1U << 31) - 1, int64_t{1} << 32, int64_t{1} << 62, kMost};
    if (!chance(3)) return static_cast<int64_t>(below(10)) - 3;
    const int64_t large = kLarge[below(std::size(kLarge))];
    return chance(3) ? -large - 1 : large;
  }

  /// The start and length of a word at a random place.
  std::pair<size_t, size_t> some_word(std::string_view text) {
    auto first = std::find_if(text.begin() + below(text.size()), text.end(), is_word);
    while (first != text.begin() && is_word(first[-1])) --first;
    return {first - text.begin(), std::find_if_not(first, text.end(), is_word) - first};
  }

  std::string other_word() {
    const auto [start, length] = some_word(whole_);
    return whole_.substr(start, length);
  }

  static void change_bytes(std::string& bytes) {
    const size_t size = bytes.size();
    bytes.resize(size + 16);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  }

  void change_text(std::string& text) {
    const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
    auto [start, length] = some_word(text);
    for (size_t tries = below(12); tries > 0 && !is_digit(text[start]); --tries)
      std::tie(start, length) = some_word(text);
    if (is_digit(text[start])) {
      text.replace(start, length, std::to_string(awkward_integer()));
    } else if (chance(2)) {
      text.replace(start, length, other_word());
    } else {
      // Drops or repeats a line, or an item of a list.
      const char separator = chance(2) ? '\n' : ',';
      const size_t first = std::min(text.find(separator, start), text.size());
      const std::string item = text.substr(first, text.find(separator, first + 1) - first);
      text.replace(first, item.size(), chance(2) ? "" : item + item);
    }
  }

  void change_message(std::string& bytes) {
    std::vector<Field> fields = decode(bytes);
    if (fields.empty()) return change_leaf(bytes);
    const size_t index = choose_by_size(fields, [](const Field& field) { return field.payload.size(); });
    if (chance(24)) {
      fields.erase(fields.begin() + index);
    } else if (chance(40)) {
      fields.push_back(fields[index]);
    } else if (chance(40)) {
      fields[index].number = fields[index].number % 1000 + 1 + below(8);
    } else if (fields[index].wire == Wire::length_delimited) {
      change_message(fields[index].payload);
    } else {
      fields[index].bits = awkward_integer();
    }
    bytes = encode(fields);
  }

  /// A name, packed numbers, or raw elements.
  void change_leaf(std::string& bytes) {
    if (bytes.empty() || chance(3)) return change_bytes(bytes);
    const int64_t number = awkward_integer();
    if (std::ranges::all_of(bytes, is_word)) {
      bytes = other_word();
    } else if (const size_t width = chance(2) ? 4 : 8; bytes.size() % width == 0) {
      bytes.replace(below(bytes.size() / width) * width, width, reinterpret_cast<const char*>(&number), width);
    } else {
      std::string varint;
      protozero::add_varint_to_buffer(&varint, static_cast<uint64_t>(number));
      bytes.replace(below(bytes.size()), 1, varint);
    }
  }

  std::minstd_rand engine_;
  /// The entry as it was, to take words from.
  std::string whole_;
};

}  // namespace

std::string mutate(std::string_view input, unsigned seed) {
  Bundle bundle = unpack(input);
  Mutator(seed).change(bundle);
  return pack(bundle);
}

}  // namespace transom::fuzz
