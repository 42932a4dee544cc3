#include "driver/ports.h"
#include "engine/placement.h"
#include "formats/model_file.h"
#include "ir/ops/sources.h"
#include "ir/print.h"

namespace transom {
namespace {

using Lines = std::vector<std::string>;

std::vector<Port> ports_of(const Lines& names, const Values& values) {
  std::vector<Port> ports;
  for (size_t i = 0; i < names.size(); ++i) ports.push_back(port_of(names[i], values[i].type()));
  return ports;
}

std::vector<Inspection::Target> targets_with(FunctionRef<Lines(const Writer&)> find_blockers) {
  std::vector<Inspection::Target> targets;
  for (const Format* format : all_formats()) {
    if (format->writer == nullptr) continue;
    Inspection::Target& target = targets.emplace_back();
    target.name = format->writer->title;
    target.key = format->writer->key;
    try {
      target.blockers = find_blockers(*format->writer);
    } catch (const Error& error) {
      target.blockers = {error.what()};
    }
  }
  return targets;
}

Lines lines_of(const std::vector<Violation>& violations) {
  Lines lines;
  for (const Violation& violation : violations) lines.push_back(violation.str());
  return lines;
}

/// The rules that such a model breaks are what the user most needs to see.
Inspection inspect_broken(const BrokenModel& broken) {
  return {.targets = targets_with([&](const Writer&) { return Lines{"the model cannot be read: " + broken.cause}; }),
          .broken_rules = lines_of(broken.violations),
          .refusal = broken.is_malformed ? broken.cause : ""};
}

Inspection inspect_file(const ModelFile& file, const InspectOptions& options) {
  const std::string function = !options.function.empty() ? options.function
                               : file.functions.empty()  ? std::string(kMainFunction)
                                                         : file.functions[0];
  const Program& program = file.program;
  Inspection found{.functions = file.functions,
                   .inputs = ports_of(program.signature.inputs, program.graph.inputs()),
                   .outputs = ports_of(program.signature.outputs, program.graph.outputs()),
                   .weight_bytes = weight_bytes(program.graph),
                   .targets = targets_with([&](const Writer& writer) { return writer.blockers(program); }),
                   .broken_rules = lines_of(file.violations),
                   .warnings = program.warnings,
                   .graph = options.with_graph ? print(program.graph) : ""};
  if (file.device_program) found.placement = engine::predict_placement(function, file.device_program());
  for (const Dim& symbol : input_symbols(program.graph)) {
    const Range range = symbol.range();
    found.sizes.push_back({.name = symbol.str(),
                           .lowest = range.lowest,
                           .highest = range.is_bounded() ? std::optional(range.highest) : std::nullopt,
                           .usual = program.signature.default_sizes.find(symbol)});
  }
  for (const Condition& guard : program.graph.body().guards) found.guards.push_back(guard.str());
  for_each_node(program.graph.body(), [&](const Node& node) {
    if (node.op.as<Constant>() == nullptr) ++found.op_counts[node.op.name()];
  });
  return found;
}

}  // namespace

Inspection inspect(const std::filesystem::path& path, const InspectOptions& options) {
  const ModelSource source = open_source(path);
  Inspection found;
  using_source(path, source, [&] {
    try {
      found = inspect_file(
          read_model(source, {.inputs = options.inputs, .sizes = options.sizes, .function = options.function}),
          options);
    } catch (const BrokenModel& broken) {
      found = inspect_broken(broken);
    }
  });
  found.format = source.format->name;
  return found;
}

std::vector<std::string> op_sets() {
  Lines names;
  for (const Format* format : all_formats()) {
    if (format->ops != nullptr) names.emplace_back(format->op_set);
  }
  return names;
}

SupportedOps supported_ops(std::string_view op_set) {
  for (const Format* format : all_formats()) {
    if (format->ops != nullptr && format->op_set == op_set) return format->ops();
  }
  fail("there are no ops of \"{}\"; choose one of {}", op_set, join(op_sets()));
}

}  // namespace transom
