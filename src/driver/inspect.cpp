#include "driver/inspect.h"

#include "formats/model_file.h"
#include "support/error.h"
#include "io/json.h"
#include "support/text.h"
#include "formats/coreml/network/writer.h"
#include "formats/coreml/reader.h"
#include "formats/coreml/program/write/writer.h"
#include "formats/onnx/write/writer.h"
#include "ir/print.h"
#include "ir/ops/sources.h"

namespace transom {
namespace {

using Lines = std::vector<std::string>;

std::vector<Inspection::Port> ports(const std::vector<std::string>& names, const Values& values) {
  std::vector<Inspection::Port> list;
  for (size_t i = 0; i < names.size(); ++i) list.push_back({names[i], values[i].type()});
  return list;
}

Lines blockers_or_error(FunctionRef<Lines()> find) {
  try {
    return find();
  } catch (const Error& error) {
    return {error.what()};
  }
}

std::string section(std::string_view title, const Lines& lines) {
  return lines.empty() ? "" : fmt::format("{}:{}\n", title, TextBlock::of(lines));
}

Lines lines_of(const std::vector<Inspection::Port>& ports) {
  Lines lines;
  for (const auto& [name, type] : ports)
    lines.push_back(fmt::format("{}: {}{}", printable(name), type.dtype, type.shape));
  return lines;
}

std::vector<JsonObject> json_of(const std::vector<Inspection::Port>& ports) {
  std::vector<JsonObject> list;
  for (const auto& [name, type] : ports) {
    Lines sizes;
    for (const Dim& size : type.shape) sizes.push_back(size.is_constant() ? size.str() : json_quoted(size.str()));
    list.push_back(JsonObject()
                       .text("name", name)
                       .text("dtype", long_name(type.dtype))
                       .raw("shape", fmt::format("[{}]", join(sizes))));
  }
  return list;
}

/// The rules that such a model breaks are what the user most needs to see.
Inspection inspect_broken(const coreml::BrokenModel& broken) {
  const Lines blockers{"the model cannot be read: " + broken.cause};
  Inspection found{.format = std::string(format_name(broken.is_program ? Format::coreml : Format::neural_network)),
                   .coreml_blockers = blockers,
                   .neural_network_blockers = blockers,
                   .onnx_blockers = blockers};
  for (const coreml::Violation& violation : broken.violations) found.broken_rules.push_back(violation.str());
  if (broken.is_malformed()) found.refusal = broken.cause;
  return found;
}

Inspection inspect_file(const ModelFile& file, bool with_graph) {
  const Program& program = file.program;
  Inspection found{.format = std::string(format_name(file.format)),
                   .inputs = ports(program.signature.inputs, program.graph.inputs()),
                   .outputs = ports(program.signature.outputs, program.graph.outputs()),
                   .weight_bytes = weight_bytes(program.graph),
                   .coreml_blockers = blockers_or_error([&] { return coreml::blockers(program); }),
                   .neural_network_blockers = blockers_or_error([&] { return coreml::nn::blockers(program); }),
                   .onnx_blockers = blockers_or_error([&] { return onnx::blockers(program); }),
                   .warnings = program.warnings,
                   .graph = with_graph ? print(program.graph) : ""};
  for (const Dim& symbol : input_symbols(program.graph))
    found.sizes.push_back({symbol, program.signature.default_sizes.find(symbol)});
  for (const Condition& guard : program.graph.body().guards) found.guards.push_back(guard.str());
  for (const coreml::Violation& violation : file.violations) found.broken_rules.push_back(violation.str());
  for_each_node(program.graph.body(), [&](const Node& node) {
    if (node.op.as<Constant>() == nullptr) ++found.op_counts[node.op.name()];
  });
  return found;
}

}  // namespace

Inspection inspect(const std::filesystem::path& path, const InputRequests& requests, bool with_graph) {
  Inspection found;
  in_file(path, [&] {
    try {
      found = inspect_file(read_model(path, requests), with_graph);
    } catch (const coreml::BrokenModel& broken) {
      found = inspect_broken(broken);
    }
  });
  return found;
}

std::string Inspection::str() const {
  Lines size_lines;
  for (const auto& [symbol, usual] : sizes)
    size_lines.push_back(
        fmt::format("{}: {}{}", symbol, symbol.range(), usual ? fmt::format(", by default {}", *usual) : ""));
  Lines op_lines;
  for (const auto& [name, count] : op_counts) op_lines.push_back(fmt::format("{:>5}  {}", count, name));
  const auto verdict = [](std::string_view target, const Lines& blockers) {
    return blockers.empty() ? fmt::format("{}: nothing blocks it\n", target)
                            : section(fmt::format("{} is blocked by", target), blockers);
  };
  return printable_lines(fmt::format("Format: {}\n", format) + section("Inputs", lines_of(inputs)) +
                         section("Outputs", lines_of(outputs)) + section("Sizes", size_lines) +
                         section("Guards", guards) + section("Ops", op_lines) +
                         fmt::format("Weights: {:.2f} MB\n", static_cast<double>(weight_bytes) / 1e6) +
                         verdict("Core ML", coreml_blockers) + verdict("NeuralNetwork", neural_network_blockers) +
                         verdict("ONNX", onnx_blockers) + section("Broken device rules", broken_rules) +
                         section("Notes", warnings) + graph);
}

std::string Inspection::json() const {
  std::vector<JsonObject> size_list;
  for (const auto& [symbol, usual] : sizes) {
    const Range range = symbol.range();
    size_list.push_back(JsonObject()
                            .text("name", symbol.str())
                            .value("lowest", range.lowest)
                            .raw("highest", range.is_bounded() ? std::to_string(range.highest) : "null")
                            .raw("default", usual ? std::to_string(*usual) : "null"));
  }
  JsonObject ops;
  for (const auto& [name, count] : op_counts) ops.value(name, count);
  JsonObject all;
  all.text("format", format)
      .objects("inputs", json_of(inputs))
      .objects("outputs", json_of(outputs))
      .objects("sizes", size_list);
  all.texts("guards", guards).raw("ops", ops.str()).value("weight_bytes", weight_bytes);
  all.raw("blockers", JsonObject()
                          .texts("coreml", coreml_blockers)
                          .texts("neuralnetwork", neural_network_blockers)
                          .texts("onnx", onnx_blockers)
                          .str());
  all.texts("broken_rules", broken_rules).texts("warnings", warnings);
  return (graph.empty() ? all : all.text("graph", graph)).str();
}

}  // namespace transom
