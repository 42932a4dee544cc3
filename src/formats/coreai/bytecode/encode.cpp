// The ops are encoded first, and fill the tables as they go. decode.cpp describes the layout.

#include <bit>
#include <unordered_map>

#include "export/weight_table.h"
#include "formats/coreai/bytecode/bytecode.h"
#include "formats/coreai/bytecode/data.h"
#include "formats/coreai/bytecode/stream.h"

namespace transom::coreai::bytecode {
namespace {

constexpr int64_t kSmallestResource = 256;
constexpr uint64_t kWeightAlignment = 16;

using Indices = std::vector<uint64_t>;

/// Gives equal byte strings one position.
class Pool {
 public:
  uint64_t add(std::string_view bytes) {
    const auto [entry, is_new] = positions_.try_emplace(std::string(bytes), items_.size());
    if (is_new) items_.push_back(entry->first);
    return entry->second;
  }
  const std::vector<std::string_view>& items() const { return items_; }

 private:
  std::unordered_map<std::string, uint64_t> positions_;
  std::vector<std::string_view> items_;
};

StreamWriter of_kind(uint64_t kind) { return StreamWriter().number(kind); }

/// Makes attributes and types, and gives their positions.
class Entries {
 public:
  uint64_t attribute(const StreamWriter& encoded) { return attributes.add(encoded.bytes()); }
  uint64_t string(std::string_view text) { return attribute(of_kind(attribute::kString).number(strings.add(text))); }
  uint64_t array(const Indices& parts = {}) { return attribute(of_kind(attribute::kArray).list(parts)); }
  uint64_t dictionary(const Indices& parts) { return attribute(of_kind(attribute::kDictionary).list(parts)); }

  uint64_t named(std::string_view name, const Indices& parts) {
    return attribute(of_kind(attribute::kNamed).number(strings.add(name)).list(parts));
  }

  uint64_t integer(int bits, bool is_unsigned, int64_t value) {
    StreamWriter encoded = of_kind(attribute::kInteger).number(bits).byte(is_unsigned ? 1 : 0);
    return attribute(bits <= 8 ? encoded.byte(static_cast<uint8_t>(value)) : encoded.signed_number(value));
  }
  uint64_t flag(bool value) { return integer(1, true, value ? 1 : 0); }

  uint64_t type(const StreamWriter& encoded) { return types.add(encoded.bytes()); }

  uint64_t type(const ValueType& value) {
    using Kind = ValueType::Kind;
    if (value.kind == Kind::token) return type(of_kind(type::kToken));
    if (value.kind == Kind::handle) return type(of_kind(type::kHandle).number(type(value.with(value.element))));
    if (value.kind == Kind::image) {
      const uint64_t pixels = attribute(of_kind(attribute::kPixelFormat).number(static_cast<uint64_t>(value.pixels)));
      return type(of_kind(type::kImage).number(pixels).number(value.shape[0]).number(value.shape[1]));
    }
    StreamWriter tensor =
        of_kind(value.nonzero_count ? type::kEncodedTensor : type::kTensor).number(value.shape.size());
    for (const int64_t size : value.shape) tensor.signed_number(size);
    tensor.number(type(of_kind(static_cast<uint64_t>(value.element))));
    if (!value.nonzero_count) return type(tensor);
    const StreamWriter bitmask = of_kind(attribute::kSparseEncoding).number(0).number(1).number(1).number(0);
    return type(tensor.number(attribute(StreamWriter(bitmask).number(*value.nonzero_count))));
  }

  /// It names no file, since a path could tell about the machine that converted the model.
  uint64_t location(const std::string& label) {
    if (label.empty() && nowhere_) return *nowhere_;
    const uint64_t none = strings.add("");
    const uint64_t file = attribute(of_kind(attribute::kFile).number(strings.add("-")).number(none).number(none));
    const uint64_t source = attribute(of_kind(attribute::kSource).number(file).number(0).number(0).number(0).number(0));
    const uint64_t scope = attribute(of_kind(attribute::kUnit));
    const Indices metadata = label.empty() ? Indices() : Indices{sources(label)};
    const uint64_t made =
        attribute(of_kind(attribute::kLocation).number(source).number(scope).number(0).list(metadata));
    if (label.empty()) nowhere_ = made;
    return made;
  }

  uint64_t composite(const Composite& declared) {
    Indices inputs;
    for (const std::string& name : declared.inputs) inputs.push_back(string(name));
    std::map<std::string_view, uint64_t> by_name{{"version", setting(int64_t{1})}};
    for (const auto& [name, value] : declared.settings)
      by_name.emplace(name, std::visit([&](const auto& held) { return setting(held); }, value));
    Indices settings;
    for (const auto& [name, value] : by_name) settings.push_back(named(name, {value}));
    return named(declared.name,
                 {named(key::kInputNames, {array(inputs)}), named(key::kSettings, {dictionary(settings)}),
                  named(key::kOutputNames, {array({string("output")})})});
  }

  Pool strings;
  Pool attributes;
  Pool types;

 private:
  uint64_t sources(const std::string& label) {
    const uint64_t source = dictionary({named("id", {integer(64, true, source_count_++)}),
                                        named(key::kIdentifiers, {array({string(label)})}),
                                        named(key::kSourceName, {string(key::kOurSource)})});
    const uint64_t value = attribute(of_kind(attribute::kMetadataValue).number(array({source})));
    return attribute(of_kind(attribute::kMetadata).number(strings.add(key::kSources)).number(value));
  }

  uint64_t setting(bool value) { return integer(1, false, value ? 1 : 0); }
  uint64_t setting(int64_t value) { return integer(64, false, value); }
  uint64_t setting(float value) {
    return attribute(of_kind(attribute::kFloat).number(32).signed_number(std::bit_cast<uint32_t>(value)));
  }
  uint64_t setting(const Ints& values) {
    Indices parts;
    for (const int64_t value : values) parts.push_back(setting(value));
    return array(parts);
  }

  std::optional<uint64_t> nowhere_;
  int64_t source_count_ = 0;
};

class Encoder {
 public:
  FileParts encode(const Asset& asset) && {
    const StreamWriter operations = root(asset);
    // The weights' keys are strings, so these two come before that table.
    const StreamWriter dialects = dialect_section();
    const Resources resources = resource_sections();

    StreamWriter front;
    front.raw(kMagic).number(kVersion).raw("transom").byte(0).section(Section::dialects, dialects);
    add_entry_sections(front);
    front.section(Section::operations, operations);
    FileParts file;
    add_resources(front, resources, file);
    file.append(StreamWriter()
                    .section(Section::strings, string_section())
                    .section(Section::properties, property_section())
                    .bytes());
    return file;
  }

 private:
  struct Resources {
    StreamWriter sizes;
    /// What comes before each weight.
    std::vector<std::string> headers;
    uint64_t byte_count = 0;
  };

  static void pad(StreamWriter& out, uint64_t start) {
    while ((start + out.bytes().size()) % kWeightAlignment != 0) out.byte(kPadding);
  }

  void start_op(StreamWriter& out, std::string_view name, uint8_t parts, const StreamWriter& properties,
                const std::string& label = {}) {
    const bool has_properties = !properties.bytes().empty();
    out.number(op_names_.add(name)).byte(parts | (has_properties ? has::kProperties : 0));
    out.number(entries_.location(label));
    if (has_properties) out.number(properties_.add(properties.bytes()));
  }

  StreamWriter root(const Asset& asset) {
    StreamWriter out;
    const uint64_t version = entries_.integer(32, true, kWrittenAssetVersion);
    start_op(out.flagged(1, false), "asset", has::kRegions, StreamWriter().number(0).flagged(version, true));
    StreamWriter body;
    body.number(1).number(0).flagged(asset.functions.size(), false);
    for (const Function& function : asset.functions) {
      function_ = &function;
      numbers_.assign(function.types.size(), 0);
      start_op(body, "graph", has::kRegions, function_properties());
      add_regions(body, {&function.body, 1}, std::nullopt);
    }
    return out.flagged(1, true).section(Section::operations, body);
  }

  StreamWriter function_properties() {
    const Function& function = *function_;
    const auto named_string = [&](std::string_view key, const std::string& text, Indices& list) {
      if (!text.empty()) list.push_back(entries_.named(key, {entries_.string(text)}));
    };
    Indices inputs;
    Indices input_types;
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      Indices described;
      named_string(key::kMutation, function.inputs[i].token_output, described);
      named_string(key::kName, function.inputs[i].name, described);
      inputs.push_back(entries_.array(described));
      input_types.push_back(entries_.type(function.types[function.body.arguments[i]]));
    }
    Indices outputs;
    Indices output_types;
    for (size_t i = 0; i < function.outputs.size(); ++i) {
      Indices described;
      named_string(key::kName, function.outputs[i], described);
      outputs.push_back(entries_.array(described));
      output_types.push_back(entries_.type(function.output_types[i]));
    }
    const uint64_t signature = entries_.type(of_kind(type::kFunction).list(output_types).list(input_types));

    StreamWriter properties;
    properties.number(entries_.array(inputs));
    properties.flagged(function.composite ? entries_.composite(*function.composite) : 0,
                       function.composite.has_value());
    properties.number(entries_.flag(false));  // It is not compiled apart.
    properties.number(entries_.attribute(of_kind(attribute::kType).number(signature)));
    properties.number(entries_.flag(function.is_private));
    properties.number(entries_.string(function.name));
    properties.number(entries_.flag(function.composite.has_value()));  // A composite is not inlined.
    properties.number(entries_.array());                               // It has no parameters.
    return properties.number(entries_.array(outputs));
  }

  /// The values of regions that are not isolated count on from `first_number`.
  void add_regions(StreamWriter& out, std::span<const Block> regions, std::optional<uint64_t> first_number) {
    out.flagged(regions.size(), !first_number);
    StreamWriter isolated;
    for (const Block& body : regions) add_region(first_number ? out : isolated, body, first_number.value_or(0));
    if (!first_number) out.section(Section::operations, isolated);
  }

  void add_region(StreamWriter& out, const Block& body, uint64_t first_number) {
    uint64_t next = first_number;
    for (const ValueId argument : body.arguments) numbers_[argument] = next++;
    for (const Operation& op : body.operations) {
      for (const ValueId result : op.results) numbers_[result] = next++;
    }
    out.number(1).number(next - first_number).flagged(body.operations.size(), !body.arguments.empty());
    if (!body.arguments.empty()) {
      out.number(body.arguments.size());
      for (const ValueId argument : body.arguments) {
        out.flagged(entries_.type(function_->types[argument]), true);
        out.number(entries_.location({}));
      }
      out.byte(0);  // The uses are in no special order.
    }
    for (const Operation& op : body.operations) add_operation(out, op, next);
  }

  void add_operation(StreamWriter& out, const Operation& op, uint64_t next_number) {
    const uint8_t parts = (op.results.empty() ? 0 : has::kResults) | (op.operands.empty() ? 0 : has::kOperands) |
                          (op.regions.empty() ? 0 : has::kRegions);
    start_op(out, op.name, parts, properties_of(op), op.label);
    if (!op.results.empty()) out.number(op.results.size());
    for (const ValueId result : op.results) out.number(entries_.type(function_->types[result]));
    if (!op.operands.empty()) out.number(op.operands.size());
    for (const ValueId operand : op.operands) out.number(numbers_[operand]);
    if (!op.regions.empty())
      add_regions(out, op.regions, is_control_flow(op.name) ? std::optional(next_number) : std::nullopt);
  }

  StreamWriter properties_of(const Operation& op) {
    StreamWriter properties;
    if (op.name == "constant") return properties.number(data(op.data, function_->types[op.results[0]].element));
    if (const ModeTraits* modes = modes_of(op.name))
      return properties.number(entries_.attribute(of_kind(modes->kind).number(op.mode)));
    if (op.name != "invoke") return properties;
    const uint64_t symbol =
        entries_.attribute(of_kind(attribute::kSymbol).list(Indices{entries_.strings.add(op.callee)}));
    const uint64_t symbol_type = entries_.type(of_kind(type::kSymbol));
    const uint64_t callee = entries_.attribute(of_kind(attribute::kCallee).number(symbol).number(symbol_type));
    return properties.number(entries_.array()).number(callee).number(entries_.array());
  }

  uint64_t data(const Data& value, Element element) {
    const bool is_packed = traits_of(element).bits < 8;
    if (!value.is_splat && (is_packed || value.elements.size() >= kSmallestResource)) {
      const size_t position = weights_.add(packed_elements(value.elements, element));
      return entries_.attribute(of_kind(attribute::kResourceData).number(position));
    }
    const Tensor elements = packed_elements(value.elements, element);
    const bool is_splat = value.is_splat || elements.size() == 1;
    return entries_.attribute(
        of_kind(attribute::kInlineData).byte(is_splat ? 1 : 0).number(elements.byte_size()).raw(bytes_of(elements)));
  }

  StreamWriter dialect_section() {
    StreamWriter out;
    out.number(1).flagged(entries_.strings.add(kDialect), true);
    out.section(Section::dialect_version, StreamWriter().number(kDialectVersion));
    out.number(op_names_.items().size()).number(0).number(op_names_.items().size());
    for (const std::string_view name : op_names_.items()) out.flagged(entries_.strings.add(stored_name(name)), true);
    return out;
  }

  void add_entry_sections(StreamWriter& out) const {
    StreamWriter sizes;
    StreamWriter contents;
    sizes.number(entries_.attributes.items().size()).number(entries_.types.items().size());
    for (const Pool* pool : {&entries_.attributes, &entries_.types}) {
      sizes.number(0).number(pool->items().size());
      for (const std::string_view bytes : pool->items()) {
        sizes.flagged(bytes.size(), true);
        contents.raw(bytes);
      }
    }
    out.section(Section::entry_sizes, sizes).section(Section::entries, contents);
  }

  Resources resource_sections() {
    Resources resources;
    resources.sizes.number(0).number(0).number(weights_.tensors().size());
    for (const Tensor& weight : weights_.tensors()) {
      StreamWriter header;
      pad(header.number(kWeightAlignment).number(weight.byte_size()), resources.byte_count);
      const uint64_t size = header.bytes().size() + weight.byte_size();
      const std::string name = fmt::format("weight_{}", resources.headers.size());
      resources.sizes.number(entries_.strings.add(name)).number(size).byte(0);
      resources.headers.push_back(header.bytes());
      resources.byte_count += size;
    }
    return resources;
  }

  void add_resources(StreamWriter& front, const Resources& resources, FileParts& file) const {
    if (!resources.headers.empty()) {
      front.section(Section::resource_sizes, resources.sizes);
      front.byte(static_cast<uint8_t>(Section::resources) | kSectionIsAligned).number(resources.byte_count);
      pad(front.number(kWeightAlignment), 0);
    }
    file.append(front.bytes());
    for (size_t i = 0; i < resources.headers.size(); ++i) {
      file.append(resources.headers[i]);
      file.append(weights_.tensors()[i]);
    }
  }

  StreamWriter string_section() const {
    const std::vector<std::string_view>& strings = entries_.strings.items();
    StreamWriter out;
    out.number(strings.size());
    for (auto text = strings.rbegin(); text != strings.rend(); ++text) out.number(text->size() + 1);
    for (const std::string_view text : strings) out.raw(text).byte(0);
    return out;
  }

  StreamWriter property_section() const {
    StreamWriter out;
    out.number(properties_.items().size());
    for (const std::string_view bytes : properties_.items()) out.number(bytes.size()).raw(bytes);
    return out;
  }

  Entries entries_;
  Pool op_names_;
  Pool properties_;
  WeightTable weights_;
  const Function* function_ = nullptr;
  /// In the file, by `ValueId`.
  Indices numbers_;
};

}  // namespace

FileParts encode(const Asset& asset) { return Encoder().encode(asset); }

}  // namespace transom::coreai::bytecode
