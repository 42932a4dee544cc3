#include "formats/coreai/bytecode/entry_table.h"

#include <algorithm>
#include <bit>

#include "formats/coreai/asset.h"
#include "formats/coreai/bytecode/entry_text.h"
#include "support/error.h"
#include "support/limits.h"

namespace transom::coreai::bytecode {

const Entry& Entry::expect(uint64_t wanted) const {
  check(kind == wanted, "the program has an attribute or type of kind {} where one of kind {} belongs", kind, wanted);
  return *this;
}

const Entry& Entry::part(size_t index) const {
  check(index < parts.size(), "an attribute or type of kind {} lacks a part", kind);
  return *parts[index];
}

int64_t Entry::number(size_t index) const {
  check(index < numbers.size(), "an attribute or type of kind {} lacks a number", kind);
  return numbers[index];
}

const Entry* Entry::find(std::string_view name) const {
  const auto found = std::ranges::find(parts, name, &Entry::text);
  return found == parts.end() || (*found)->parts.empty() ? nullptr : (*found)->parts[0];
}

EntryTable::EntryTable(Sources sources) : sources_(std::move(sources)) {
  StreamReader& sizes = sources_.sizes;
  const size_t attribute_count = sizes.count();
  const size_t type_count = sizes.count();
  check(attribute_count + type_count <= limits::kParts, "the program has more than the limit of {} attributes",
        limits::kParts);
  while (!sizes.at_end()) {
    sizes.number();  // The dialect.
    for (size_t left = sizes.count(); left > 0; --left) {
      const auto [size, is_binary] = sizes.flagged();
      (attributes_.size() < attribute_count ? attributes_ : types_)
          .push_back({sources_.contents.raw(size), !is_binary});
    }
  }
}

const Entry& EntryTable::decoded(std::vector<Slot>& slots, uint64_t index) {
  check(index < slots.size(), "the program refers to attribute or type {}, of {}", index, slots.size());
  Slot& slot = slots[index];
  if (slot.entry != nullptr) return *slot.entry;
  if (slot.is_text) return *(slot.entry = &parse_entry(slot.bytes.substr(0, slot.bytes.find('\0')), entries_));
  check(++depth_ <= limits::kDataNesting, "attributes are nested more than {} deep", limits::kDataNesting);
  StreamReader in(slot.bytes);
  Entry entry = &slots == &types_ ? decode_type(in) : decode_attribute(in);
  --depth_;
  return *(slot.entry = &entries_.emplace_back(std::move(entry)));
}

std::string_view EntryTable::string(StreamReader& in) const {
  const uint64_t index = in.number();
  check(index < sources_.strings.size(), "the program refers to string {}, of {}", index, sources_.strings.size());
  return sources_.strings[index];
}

void EntryTable::add_parts(Entry& entry, StreamReader& in, std::vector<Slot>& slots, size_t count) {
  for (size_t i = 0; i < count; ++i) entry.parts.push_back(&decoded(slots, in.number()));
}

Entry EntryTable::decode_attribute(StreamReader& in) {
  using namespace attribute;
  Entry entry{in.number()};
  const auto add_numbers = [&](size_t count) {
    for (size_t i = 0; i < count; ++i) entry.numbers.push_back(static_cast<int64_t>(in.number()));
  };
  switch (entry.kind) {
    case kString:
    case kFile: entry.text = string(in); break;
    case kInteger:
      entry.bits = static_cast<int>(std::min<uint64_t>(in.number(), 64));
      in.byte();  // Whether it is unsigned.
      entry.numbers = {entry.bits <= 8 ? int64_t{in.byte()} : in.signed_number()};
      break;
    case kFloat:
      entry.bits = static_cast<int>(std::min<uint64_t>(in.number(), 64));
      entry.real = entry.bits == 64 ? std::bit_cast<double>(in.signed_number())
                                    : std::bit_cast<float>(static_cast<uint32_t>(in.signed_number()));
      break;
    case kType: add_parts(entry, in, types_, 1); break;
    case kArray:
    case kDictionary: add_parts(entry, in, attributes_, in.count()); break;
    case kInlineData:
      entry.is_splat = in.byte() != 0;
      entry.bytes = {in.raw(in.number()), sources_.file.owner()};
      break;
    case kResourceData: {
      const uint64_t index = in.number();
      check(index < sources_.resources.size(), "the program refers to weight {}, of {}", index,
            sources_.resources.size());
      entry.bytes = {sources_.resources[index], sources_.file.owner()};
      break;
    }
    case kNamed:
      entry.text = string(in);
      add_parts(entry, in, attributes_, in.count());
      break;
    case kMetadata:
      entry.text = string(in);
      if (entry.text == key::kSources) add_parts(entry, in, attributes_, 1);
      break;
    case kSymbol:
      for (size_t left = in.count(); left > 0; --left) entry.text = string(in);
      break;
    case kCallee:
    case kMetadataValue: add_parts(entry, in, attributes_, 1); break;
    case kSparseEncoding:
      add_numbers(5);
      entry.numbers = {entry.numbers.back()};
      break;
    case kSource:
      add_parts(entry, in, attributes_, 1);
      add_numbers(1);
      break;
    case kLocation:
      add_parts(entry, in, attributes_, 1);
      in.number();  // The scope.
      if (in.number() == 0) add_parts(entry, in, attributes_, in.count());
      break;
    default:
      if (entry.kind == kPixelFormat || std::ranges::count(all_modes(), entry.kind, &ModeTraits::kind) > 0)
        add_numbers(1);
  }
  return entry;
}

Entry EntryTable::decode_type(StreamReader& in) {
  using namespace type;
  Entry entry{in.number()};
  switch (entry.kind) {
    case kTensor:
    case kEncodedTensor:
      for (size_t left = in.count(); left > 0; --left) entry.numbers.push_back(in.signed_number());
      add_parts(entry, in, types_, 1);
      if (entry.kind == kEncodedTensor) add_parts(entry, in, attributes_, 1);
      break;
    case kFunction:
      add_parts(entry, in, types_, in.count());
      entry.numbers = {std::ssize(entry.parts)};
      add_parts(entry, in, types_, in.count());
      break;
    case kHandle: add_parts(entry, in, types_, 1); break;
    case kImage:
      add_parts(entry, in, attributes_, 1);
      for (int side = 0; side < 2; ++side) entry.numbers.push_back(static_cast<int64_t>(in.number()));
      break;
    default: break;
  }
  return entry;
}

}  // namespace transom::coreai::bytecode
