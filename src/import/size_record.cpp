#include "import/size_record.h"

#include <algorithm>
#include <map>

#include "shape/syntax.h"
#include "support/scanner.h"
#include "support/text.h"

namespace transom {
namespace {

constexpr int64_t kVersion = 1;

}  // namespace

std::vector<Condition> input_guards(const Graph& graph) {
  const Shape known = input_symbols(graph);
  const auto is_known = [&](const Dim& symbol) { return std::ranges::count(known, symbol) > 0; };
  std::vector<Condition> guards = graph.body().guards;
  std::erase_if(guards,
                [&](const Condition& guard) { return !std::ranges::all_of(guard.difference().symbols(), is_known); });
  return guards;
}

std::string SizeRecord::key_of(std::string_view function) {
  return function == kMainFunction ? std::string(kKey) : fmt::format("{}.{}", kKey, function);
}

SizeRecord SizeRecord::of(const Program& program, const Graph& source) {
  SizeRecord record{{}, program.signature.default_sizes, input_guards(source)};
  for (const Value input : program.graph.inputs()) record.inputs.push_back(input.shape());
  return record;
}

std::string SizeRecord::str() const {
  std::string text = fmt::format("version {};", kVersion);
  Shape symbols;
  for (const Shape& shape : inputs) {
    for (const Dim& size : shape) {
      for (const Dim& symbol : size.symbols()) {
        if (std::ranges::count(symbols, symbol) > 0) continue;
        symbols.push_back(symbol);
        const std::optional<int64_t> usual = default_sizes.find(symbol);
        text += fmt::format(" size {}: {}{};", symbol, symbol.range(), usual ? fmt::format(" = {}", *usual) : "");
      }
    }
  }
  for (const Shape& shape : inputs) text += fmt::format(" input {};", shape);
  for (const Condition& guard : guards) text += fmt::format(" require {};", guard);
  return text;
}

SizeRecord SizeRecord::parse(std::string_view text) {
  SizeRecord record;
  std::map<std::string, Dim, std::less<>> symbols;
  const auto symbol_named = [&](std::string_view name, Scanner&) {
    const auto found = symbols.find(name);
    check(found != symbols.end(), "the size {} is not declared", name);
    return found->second;
  };
  Scanner in(text);
  const auto read_entry = [&] {
    if (in.accept("version")) {
      check(in.integer() == kVersion, "it was written by a newer Transom");
    } else if (in.accept("size")) {
      const std::string name(in.identifier());
      in.expect(":");
      const Dim symbol = symbols[name] = Dim::symbol(name, parse_range(in));
      if (in.accept("=")) record.default_sizes.match(symbol, in.integer());
    } else if (in.accept("input")) {
      Shape& shape = record.inputs.emplace_back();
      in.expect("[");
      in.list_until("]", [&] { shape.push_back(parse_dim(in, symbol_named)); });
    } else {
      in.expect("require");
      record.guards.push_back(parse_condition(in, symbol_named));
    }
    in.expect(";");
  };
  while (!in.at_end()) with_context([] { return fmt::format("the metadata \"{}\"", kKey); }, read_entry);
  return record;
}

std::vector<Condition> apply_size_record(const std::vector<std::pair<std::string_view, std::string_view>>& metadata,
                                         DeclaredInputs& declared, FunctionRef<bool(const Dim&, const Dim&)> same) {
  const auto entry =
      std::ranges::find(metadata, SizeRecord::kKey, &std::pair<std::string_view, std::string_view>::first);
  if (entry == metadata.end()) return {};
  const SizeRecord record = SizeRecord::parse(entry->second);
  const auto agrees = [&](const Type& type, const Shape& shape) { return std::ranges::equal(type.shape, shape, same); };
  if (!std::equal(declared.types.begin(), declared.types.end(), record.inputs.begin(), record.inputs.end(), agrees))
    return {};
  for (size_t i = 0; i < record.inputs.size(); ++i) declared.types[i].shape = record.inputs[i];
  declared.default_sizes = record.default_sizes;
  return record.guards;
}

Values build_inputs(Builder& b, const ResolvedInputs& inputs, const std::vector<Condition>& declared_guards) {
  Values values;
  for (size_t i = 0; i < inputs.types.size(); ++i) {
    const auto& [dtype, shape] = inputs.types[i];
    const auto fixed = inputs.fixed_values.find(i);
    values.push_back(fixed != inputs.fixed_values.end() ? b.filled_constant(dtype, shape, fixed->second)
                                                        : b.cast(b.input({inputs.passed_dtypes[i], shape}), dtype));
  }
  for (const Condition& guard : inputs.guards) b.require(guard, "the input sizes are ones that the model allows");
  for (const Condition& guard : declared_guards) {
    b.require({inputs.translate(guard.difference()), guard.relation()},
              fmt::format("the model's guard {} is met", guard));
  }
  return values;
}

}  // namespace transom
