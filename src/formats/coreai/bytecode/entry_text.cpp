#include "formats/coreai/bytecode/entry_text.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "formats/coreai/asset.h"
#include "formats/coreai/bytecode/schema.h"
#include "io/digests.h"
#include "support/error.h"
#include "support/limits.h"
#include "support/scanner.h"

namespace transom::coreai::bytecode {
namespace {

class EntryParser {
 public:
  EntryParser(std::string_view text, std::deque<Entry>& entries) : in_(text), entries_(entries) {}

  const Entry& entry() {
    const Scanner::Nesting nesting(in_);
    check(entries_.size() <= limits::kParts, "the program has more than the limit of {} attributes", limits::kParts);
    Entry& entry = entries_.emplace_back();
    const bool is_type = in_.accept("!");
    if (!is_type && !in_.accept("#")) return entry;  // One of MLIR's own locations.
    const std::string name = qualified_name();
    is_type ? parse_type(name, entry) : parse_attribute(name, entry);
    return entry;
  }

 private:
  /// Without the dialect and the version.
  std::string qualified_name() {
    in_.expect(kDialect);
    std::string name;
    while (in_.accept(".")) name += (name.empty() ? "" : ".") + std::string(in_.identifier());
    return name.ends_with("_v1") ? name.substr(0, name.size() - 3) : name;
  }

  void expect_all(std::initializer_list<std::string_view> tokens) {
    for (const std::string_view token : tokens) in_.expect(token);
  }

  void add_parts_until(std::string_view close, Entry& whole) {
    in_.list_until(close, [&] { whole.parts.push_back(&entry()); });
  }

  /// MLIR spells a quote, and any byte that is not printable ASCII, as a backslash and two hex digits.
  std::string_view string(Entry& owner) {
    const std::string_view quoted = in_.quoted();
    if (quoted.find('\\') == std::string_view::npos) return quoted;
    std::string text;
    for (std::string_view rest = quoted; !rest.empty();) {
      uint8_t byte = rest[0];
      size_t length = rest.starts_with("\\\\") ? 2 : 1;
      if (byte == '\\' && length == 1) {
        length = 3;
        check(rest.size() >= length && std::from_chars(&rest[1], &rest[1] + 2, byte, 16).ptr == &rest[1] + 2,
              "the string \"{}\" has a bad escape", quoted);
      }
      text += static_cast<char>(byte);
      rest.remove_prefix(length);
    }
    return (owner.bytes = Bytes(std::move(text))).view();
  }

  /// An image's flexible side is printed without its sign.
  int64_t size() {
    constexpr std::string_view kMagnitudeOfFlexible = "9223372036854775808";
    const bool is_negative = in_.accept("-");
    if (in_.accept(kMagnitudeOfFlexible)) return kFlexible;
    return is_negative ? -in_.integer() : in_.integer();
  }

  void parse_tensor(Entry& tensor) {
    tensor.kind = type::kTensor;
    if (in_.accept("[")) {
      in_.list_until("]", [&] { tensor.numbers.push_back(size()); });
      in_.expect(":");
    }
    add_parts_until(">", tensor);
    if (tensor.parts.size() > 1) tensor.kind = type::kEncodedTensor;
  }

  void parse_function(Entry& function) {
    function.kind = type::kFunction;
    Entry operands;
    expect_all({"(", "operands"});
    add_parts_until(")", operands);
    expect_all({"->", "(", "results"});
    add_parts_until(")", function);
    in_.expect(">");
    function.numbers = {std::ssize(function.parts)};
    function.parts.insert(function.parts.end(), operands.parts.begin(), operands.parts.end());
  }

  void parse_image(Entry& image) {
    constexpr std::pair<std::string_view, PixelFormat> kFormats[] = {
        {"k24RGB", PixelFormat::rgb}, {"k32ARGB", PixelFormat::argb}, {"k32BGRA", PixelFormat::bgra}};
    image.kind = type::kImage;
    in_.expect("<");
    const std::string_view name = in_.identifier();
    const auto* format = std::ranges::find(kFormats, name, &std::pair<std::string_view, PixelFormat>::first);
    check(format != std::end(kFormats), "images in the format {} are not supported", name);
    image.parts = {&entries_.emplace_back(
        Entry{.kind = attribute::kPixelFormat, .numbers = {static_cast<int64_t>(format->second)}})};
    in_.expect(">");
    while (in_.accept("x")) image.numbers.push_back(size());
    in_.expect(">");
  }

  void parse_type(std::string_view name, Entry& parsed) {
    if (const auto element = std::ranges::find(all_elements(), name, &ElementTraits::name);
        element != all_elements().end()) {
      parsed.kind = static_cast<uint64_t>(element->element);
      return;
    }
    if (name == "token" || name == "param.symbol") {
      parsed.kind = name == "token" ? type::kToken : type::kSymbol;
      return;
    }
    in_.expect("<");
    if (name == "tensor") return parse_tensor(parsed);
    if (name == "function") return parse_function(parsed);
    if (name == "image") return parse_image(parsed);
    check(name == "handle", "the type {} is not supported", name);
    parsed.kind = type::kHandle;
    add_parts_until(">", parsed);
  }

  void parse_number(bool is_integer, Entry& number) {
    number.kind = is_integer ? attribute::kInteger : attribute::kFloat;
    in_.expect("(");
    number.bits = static_cast<int>(std::clamp<int64_t>(in_.integer(), 0, 64));
    while (!in_.accept(")")) in_.identifier();
    if (is_integer) {
      number.numbers = {in_.integer()};
    } else {
      number.real = in_.number();
    }
  }

  /// `"name" = [parts]`
  void parse_named(Entry& named) {
    named.kind = attribute::kNamed;
    named.text = string(named);
    if (!in_.accept("=")) return;
    in_.expect("[");
    add_parts_until("]", named);
  }

  void parse_dictionary(Entry& dictionary) {
    dictionary.kind = attribute::kDictionary;
    if (!in_.accept("{")) return;
    in_.list_until("}", [&] {
      Entry& named = entries_.emplace_back();
      in_.expect("<");
      parse_named(named);
      in_.expect(">");
      dictionary.parts.push_back(&named);
    });
  }

  void parse_data(Entry& data) {
    data.kind = attribute::kInlineData;
    expect_all({"[", "splat", "="});
    data.is_splat = in_.identifier() == "true";
    in_.expect("]");
    data.bytes = Bytes(from_base64(in_.quoted()));
  }

  void parse_sparse_encoding(Entry& encoding) {
    encoding.kind = attribute::kSparseEncoding;
    in_.expect("bitmask");
    while (in_.accept(",")) {
      const bool is_count = in_.identifier() == "numNonZero";
      in_.expect("=");
      const int64_t value = in_.integer();
      if (is_count) encoding.numbers = {value};
    }
  }

  void parse_mode(const ModeTraits& modes, Entry& mode) {
    mode.kind = modes.kind;
    mode.numbers = {mode_named(modes.op, in_.identifier())};
  }

  void parse_attribute(std::string_view name, Entry& parsed) {
    if (name.starts_with("debuginfo.")) {
      if (name == "debuginfo.location") parsed.kind = attribute::kLocation;
      return;
    }
    if (!in_.accept("<")) return;
    const auto modes = std::ranges::find(all_modes(), name, &ModeTraits::attribute);
    if (modes != all_modes().end()) {
      parse_mode(*modes, parsed);
    } else if (name == "serialization.string") {
      parsed.kind = attribute::kString;
      parsed.text = string(parsed);
    } else if (name == "serialization.integer" || name == "serialization.float") {
      parse_number(name == "serialization.integer", parsed);
    } else if (name == "serialization.type") {
      parsed = {.kind = attribute::kType, .parts = {&entry()}};
    } else if (name == "serialization.array") {
      parsed.kind = attribute::kArray;
      if (in_.accept("[")) add_parts_until("]", parsed);
    } else if (name == "serialization.opaque") {
      parse_named(parsed);
    } else if (name == "serialization.dictionary") {
      parse_dictionary(parsed);
    } else if (name == "serialization.dense_elements") {
      parse_data(parsed);
    } else if (name == "sparse_tensor_encoding") {
      parse_sparse_encoding(parsed);
    } else if (name == "symbol_ref") {
      parsed.kind = attribute::kSymbol;
      parsed.text = in_.sees("\"") ? string(parsed) : in_.identifier();
    } else {
      check(name == "param.constant", "the attribute {} is not supported as text", name);
      expect_all({"binding", "{", "["});
      parsed = {.kind = attribute::kCallee, .parts = {&entry()}};
      expect_all({"]", ":"});
      entry();
      in_.expect("}");
    }
    in_.expect(">");
  }

  Scanner in_;
  std::deque<Entry>& entries_;
};

}  // namespace

const Entry& parse_entry(std::string_view text, std::deque<Entry>& entries) {
  return EntryParser(text, entries).entry();
}

}  // namespace transom::coreai::bytecode
