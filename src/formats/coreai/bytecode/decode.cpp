// Bytecode is a row of sections. All but one are tables: of strings, op names, attributes and types, ops' properties
// and weights. The last holds the ops, which refer to the tables by position, and to values by their number within the
// innermost region that is isolated from those around it.

#include <algorithm>
#include <array>

#include "formats/coreai/bytecode/bytecode.h"
#include "formats/coreai/bytecode/data.h"
#include "formats/coreai/bytecode/entry_table.h"
#include "support/error.h"
#include "support/limits.h"

namespace transom::coreai::bytecode {
namespace {

using Strings = std::vector<std::string_view>;

template <class T>
const T& item(const std::vector<T>& table, uint64_t index, std::string_view what) {
  check(index < table.size(), "the program refers to {} {}, of {}", what, index, table.size());
  return table[index];
}

/// The tables that need no decoding of attributes.
struct Tables {
  explicit Tables(const Bytes& file) : start(file.view().data()) {
    StreamReader in(file.view().substr(kMagic.size()));
    const uint64_t version = in.number();
    check(version == kVersion, "it has version {} of MLIR's bytecode, and only version {} is read", version, kVersion);
    in.raw(std::min(in.rest().find('\0'), in.rest().size()) + 1);  // The producer.
    while (!in.at_end()) {
      const auto [id, contents] = in.section(start);
      sections[static_cast<size_t>(id)] = contents;
    }
    read_strings(section(Section::strings));
    read_op_names(section(Section::dialects));
    read_properties(section(Section::properties));
    read_resources(section(Section::resource_sizes), section(Section::resources));
  }

  StreamReader section(Section id) const { return sections[static_cast<size_t>(id)]; }

  void read_strings(StreamReader in) {
    std::vector<uint64_t> sizes(in.count());
    for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) *size = in.number();
    for (const uint64_t size : sizes) strings.push_back(in.raw(size).substr(0, size - 1));
  }

  void read_op_names(StreamReader in) {
    Strings dialects(in.count());
    for (std::string_view& dialect : dialects) {
      const auto [name, has_version] = in.flagged();
      dialect = item(strings, name, "string");
      const uint64_t version = has_version ? in.section(start).second.number() : kDialectVersion;
      check(dialect != kDialect || version == kDialectVersion,
            "it has version {} of Core AI's ops, and only {} is read", version, kDialectVersion);
    }
    check(std::ranges::count(dialects, kDialect) > 0, "this is MLIR, but no Core AI model: its dialects are {}",
          join(dialects));
    in.number();  // The count of all names.
    while (!in.at_end()) {
      const std::string_view dialect = item(dialects, in.number(), "dialect");
      for (size_t left = in.count(); left > 0; --left) {
        const std::string_view name = item(strings, in.flagged().value, "string");
        check(name.size() <= limits::kOpNameBytes, "an op's name has {} bytes", name.size());
        op_names.push_back(dialect == kDialect ? plain_name(name) : fmt::format("{:.64}.{}", dialect, name));
      }
    }
  }

  void read_properties(StreamReader in) {
    for (size_t left = in.at_end() ? 0 : in.count(); left > 0; --left) properties.push_back(in.raw(in.number()));
  }

  void read_resources(StreamReader sizes, StreamReader contents) {
    if (sizes.at_end()) return;
    check(sizes.number() == 0, "it has resources of another tool");
    while (!sizes.at_end()) {
      sizes.number();  // The dialect.
      for (size_t left = sizes.count(); left > 0; --left) {
        sizes.number();  // The key.
        StreamReader blob = contents.raw(sizes.number());
        check(sizes.byte() == 0, "it has a resource that is not a weight");
        const uint64_t alignment = blob.number();
        const uint64_t size = blob.number();
        blob.align(alignment, start);
        resources.push_back(blob.raw(size));
      }
    }
  }

  const char* start;
  std::array<StreamReader, kSectionCount> sections;
  Strings strings;
  std::vector<std::string> op_names;
  Strings properties;
  Strings resources;
};

ValueType value_type(const Entry& entry) {
  using Kind = ValueType::Kind;
  if (entry.kind == type::kToken) return {.kind = Kind::token};
  check(entry.numbers.size() <= limits::kRank, "a tensor has more axes than the limit of rank {}", limits::kRank);
  for (const int64_t size : entry.numbers) check(size >= 0 || size == kFlexible, "{} is not a size", size);
  if (entry.kind == type::kImage) {
    const auto pixels = static_cast<PixelFormat>(entry.part(0).expect(attribute::kPixelFormat).number());
    check(pixels == PixelFormat::rgb || pixels == PixelFormat::argb || pixels == PixelFormat::bgra,
          "only images in RGB, ARGB or BGRA are supported");
    return {Element::u8, {entry.number(0), entry.number(1)}, Kind::image, pixels};
  }
  if (entry.kind == type::kHandle) {
    ValueType held = value_type(entry.part(0));
    check(held.kind == Kind::tensor, "a state cannot be {}", held);
    held.kind = Kind::handle;
    return held;
  }
  check(entry.kind == type::kTensor || entry.kind == type::kEncodedTensor, "values of kind {} are not supported",
        entry.kind);
  const auto traits = std::ranges::find(all_elements(), entry.part(0).kind, [](const ElementTraits& candidate) {
    return static_cast<uint64_t>(candidate.element);
  });
  check(traits != all_elements().end(), "elements of kind {} are not supported", entry.part(0).kind);
  ValueType tensor{traits->element, entry.numbers};
  // Any other encoding only tells a device how to lay the tensor out.
  if (entry.kind == type::kEncodedTensor && entry.part(1).kind == attribute::kSparseEncoding)
    tensor.nonzero_count = entry.part(1).number();
  return tensor;
}

/// Each use of a string copies it, so a small file could otherwise fill the memory.
std::string name_in(const Entry* entry) {
  if (entry == nullptr) return "";
  check(entry->text.size() <= limits::kNameBytes, "a name has more than the limit of {} bytes", limits::kNameBytes);
  return std::string(entry->text);
}

Composite::Setting setting_in(const Entry& entry) {
  if (entry.kind == attribute::kFloat) return static_cast<float>(entry.real);
  if (entry.kind == attribute::kInteger)
    return entry.bits == 1 ? Composite::Setting(entry.number() != 0) : entry.number();
  Ints numbers;
  for (const Entry* part : entry.parts) {
    if (part->kind == attribute::kInteger && numbers.size() < limits::kRank) numbers.push_back(part->number());
  }
  return numbers;
}

class Decoder {
 public:
  explicit Decoder(const Bytes& file)
      : tables_(file),
        entries_({file, tables_.strings, tables_.resources, tables_.section(Section::entry_sizes),
                  tables_.section(Section::entries)}) {}

  Asset decode() && {
    StreamReader in = tables_.section(Section::operations);
    Function around;
    function_ = &around;
    ValueIds none;
    const Block top = block(in, none, 0);
    check(top.operations.size() == 1 && top.operations[0].name == "asset", "the program's root is not an asset");
    return std::move(asset_);
  }

 private:
  /// Stands for a value that is yet to be defined.
  static constexpr ValueId kUndefined = std::numeric_limits<ValueId>::max();

  void count_part() {
    check(++parts_ <= limits::kParts, "the program has more than the limit of {} ops and values", limits::kParts);
  }

  void read_location(uint64_t index, Operation* op) {
    const Entry& location = entries_.attribute(index);
    if (location.kind != attribute::kLocation) asset_.has_proper_locations = false;
    if (location.kind != attribute::kLocation || location.parts.empty() || op == nullptr) return;
    const Entry& source = location.part(0);
    if (source.kind == attribute::kSource && source.number() > 0) {
      const std::string path = name_in(&source.part(0));
      op->source_line = fmt::format("{}:{}", path.substr(path.rfind('/') + 1), source.number());
    }
    const Entry* sources = location.find(key::kSources);
    if (sources == nullptr || sources->parts.empty() || sources->part(0).parts.empty()) return;
    const Entry& first = sources->part(0).part(0);
    const Entry* identifiers = first.find(key::kIdentifiers);
    if (name_in(first.find(key::kSourceName)) == key::kOurSource && identifiers != nullptr)
      op->label = name_in(&identifiers->part(0));
  }

  /// The order in which a value's uses are listed, which means nothing to us.
  static void skip_use_orders(StreamReader& in, size_t value_count) {
    for (size_t left = value_count > 1 ? in.count() : 1; left > 0; --left) {
      if (value_count > 1) in.number();
      for (uint64_t indices = in.flagged().value; indices > 0; --indices) in.number();
    }
  }

  ValueId define(uint64_t type_index, ValueIds& numbered, size_t& next) {
    count_part();
    check(next < numbered.size(), "a region has more values than it declares");
    return numbered[next++] = function_->add_value(value_type(entries_.type(type_index)));
  }

  Block region(StreamReader& in, ValueIds& numbered) {
    const uint64_t block_count = in.number();
    if (block_count == 0) return {};
    check(block_count == 1, "a region has {} blocks, and only one is supported", block_count);
    check(++depth_ <= limits::kGraphNesting, "regions are nested more than {} deep", limits::kGraphNesting);
    const size_t first = numbered.size();
    numbered.resize(first + in.count(), kUndefined);
    Block body = block(in, numbered, first);
    numbered.resize(first);
    --depth_;
    return body;
  }

  Block block(StreamReader& in, ValueIds& numbered, size_t next) {
    Block body;
    const auto [op_count, has_arguments] = in.flagged();
    for (size_t left = has_arguments ? in.count() : 0; left > 0; --left) {
      const auto [type_index, has_location] = in.flagged();
      body.arguments.push_back(define(type_index, numbered, next));
      has_location ? read_location(in.number(), nullptr) : void(asset_.has_proper_locations = false);
    }
    if (has_arguments && in.byte() != 0) skip_use_orders(in, body.arguments.size());
    for (uint64_t i = 0; i < op_count; ++i) body.operations.push_back(operation(in, numbered, next));
    return body;
  }

  std::vector<Block> regions(StreamReader& in, ValueIds& numbered) {
    const auto [count, is_isolated] = in.flagged();
    check(count <= 2, "an op has {} regions", count);
    StreamReader own = is_isolated ? in.section(tables_.start).second : StreamReader();
    ValueIds own_numbered;
    std::vector<Block> blocks;
    for (uint64_t i = 0; i < count; ++i)
      blocks.push_back(is_isolated ? region(own, own_numbered) : region(in, numbered));
    return blocks;
  }

  Operation operation(StreamReader& in, ValueIds& numbered, size_t& next) {
    count_part();
    Operation op{item(tables_.op_names, in.number(), "op name")};
    const uint8_t parts = in.byte();
    check((parts & has::kSuccessors) == 0, "{} jumps to another block, which is not supported", op.name);
    read_location(in.number(), &op);
    check((parts & has::kAttributes) == 0, "{} has attributes beside its properties, which are not supported", op.name);
    const StreamReader properties =
        (parts & has::kProperties) != 0 ? item(tables_.properties, in.number(), "properties") : std::string_view();
    std::vector<uint64_t> result_types((parts & has::kResults) != 0 ? in.count() : 0);
    for (uint64_t& index : result_types) index = in.number();
    for (size_t left = (parts & has::kOperands) != 0 ? in.count() : 0; left > 0; --left) {
      op.operands.push_back(item(numbered, in.number(), "value"));
      check(op.operands.back() != kUndefined, "{} uses a value before it is defined", op.name);
    }
    if ((parts & has::kUseOrders) != 0) skip_use_orders(in, result_types.size());
    if (op.name == "graph") {
      check((parts & has::kRegions) != 0 && result_types.empty() && depth_ == 1, "a function is out of place");
      asset_.functions.push_back(function(in, properties));
      return op;
    }
    if ((parts & has::kRegions) != 0) op.regions = regions(in, numbered);
    for (const uint64_t index : result_types) op.results.push_back(define(index, numbered, next));
    with_context([&] { return op.name; }, [&] { read_properties(properties, op); });
    return op;
  }

  const Entry* optional_attribute(StreamReader& properties) {
    const auto [index, is_present] = properties.flagged();
    return is_present ? &entries_.attribute(index) : nullptr;
  }

  void read_properties(StreamReader properties, Operation& op) {
    const auto next = [&]() -> const Entry& { return entries_.attribute(properties.number()); };
    if (op.name == "asset") {
      optional_attribute(properties);
      const Entry* version = optional_attribute(properties);
      check(version == nullptr || static_cast<uint64_t>(version->number()) <= kNewestAssetVersion,
            "the model is for a later system than OS 27, whose ops may have changed");
      for (const Block& body : op.regions) {
        for (const Operation& member : body.operations)
          check(member.name == "graph" || member.name == "serialization.terminator", "{} is not supported",
                member.name);
      }
    } else if (op.name == "constant") {
      check(op.results.size() == 1, "it has {} results", op.results.size());
      op.data = data(next(), function_->types[op.results[0]]);
    } else if (op.name == "invoke") {
      properties.number();
      op.callee = name_in(&next().expect(attribute::kCallee).part(0).expect(attribute::kSymbol));
    } else if (const ModeTraits* modes = modes_of(op.name)) {
      const int64_t mode = next().expect(modes->kind).number();
      check(mode >= 0 && mode < std::ssize(modes->names), "its mode {} is not supported", mode);
      op.mode = static_cast<int>(mode);
    }
  }

  /// A weight that several ops use is unpacked once.
  Data data(const Entry& entry, const ValueType& type) {
    const auto [known, is_new] = data_.try_emplace({&entry, type.element});
    Data& decoded = known->second;
    if (is_new) decoded = decode_data(entry, type);
    check(type.is_fixed(), "a constant cannot be {}", type);
    return decoded.is_splat ? decoded : Data{decoded.elements.reshaped(type.shape)};
  }

  Composite composite(const Entry& declaration) {
    Composite declared{name_in(&declaration)};
    const Entry* inputs = declaration.find(key::kInputNames);
    const Entry* settings = declaration.find(key::kSettings);
    for (size_t i = 0; inputs != nullptr && i < inputs->parts.size(); ++i, count_part())
      declared.inputs.push_back(name_in(inputs->parts[i]));
    for (size_t i = 0; settings != nullptr && i < settings->parts.size(); ++i, count_part())
      declared.settings.emplace_back(name_in(settings->parts[i]), setting_in(settings->part(i).part(0)));
    return declared;
  }

  Function function(StreamReader& in, StreamReader properties) {
    const auto next = [&]() -> const Entry& { return entries_.attribute(properties.number()); };
    Function read;
    const Entry& inputs = next();
    if (const Entry* declaration = optional_attribute(properties)) read.composite = composite(*declaration);
    next();  // Whether it is to be compiled apart.
    const Entry& signature = next().part(0).expect(type::kFunction);
    read.is_private = next().number() != 0;
    read.name = name_in(&next().expect(attribute::kString));
    next();  // Whether it may be inlined.
    check(next().parts.empty(), "the function \"{}\" has parameters, which are not supported", read.name);
    const Entry& outputs = next();

    Function* const around = std::exchange(function_, &read);
    ValueIds none;
    std::vector<Block> body = regions(in, none);
    function_ = around;
    check(body.size() == 1, "the function \"{}\" has no body", read.name);
    read.body = std::move(body[0]);

    const auto described = [](const Entry& list, size_t position, std::string_view name) {
      return position < list.parts.size() ? name_in(list.parts[position]->find(name)) : "";
    };
    for (size_t i = 0; i < read.body.arguments.size(); ++i)
      read.inputs.push_back({described(inputs, i, key::kName), described(inputs, i, key::kMutation)});
    for (int64_t i = 0; i < signature.number(); ++i, count_part()) {
      read.outputs.push_back(described(outputs, i, key::kName));
      read.output_types.push_back(value_type(signature.part(i)));
    }
    return read;
  }

  Tables tables_;
  EntryTable entries_;
  Asset asset_;
  Function* function_ = nullptr;
  std::map<std::pair<const Entry*, Element>, Data> data_;
  uint64_t parts_ = 0;
  int depth_ = 0;
};

}  // namespace

bool looks_like_bytecode(const Bytes& file) { return file.view().starts_with(kMagic); }

Asset decode(const Bytes& file) { return Decoder(file).decode(); }

}  // namespace transom::coreai::bytecode
