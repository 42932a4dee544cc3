#pragma once

#include <map>
#include <string>

#include "formats/torch/aten/table.h"
#include "formats/torch/pt2/inputs.h"
#include "io/json.h"

namespace transom::torch {

/// Fails with every op of the graph and its subgraphs that cannot be read, each with its count and first place.
void expect_supported_ops(const Json& graph);

/// The conditions on values at which the capture of a live module took one side, by name. It marks each with an
/// assertion whose message is that name.
using Decisions = std::map<std::string, Condition, std::less<>>;
constexpr std::string_view kDecisionPrefix = "decision_";

/// Builds the nodes of one graph of an exported program.
class Pt2Graph {
 public:
  /// With `example`, each result's sizes are checked against those that the file recorded for it.
  /// With `decisions`, the marked assertions are listed there, and not required.
  Pt2Graph(Builder& b, Json graph, const Pt2Inputs& inputs, const std::optional<Bindings>& example,
           Decisions* decisions)
      : b_(b), graph_(std::move(graph)), inputs_(inputs), example_(example), decisions_(decisions) {}

  /// Takes a value for each of the graph's inputs, and returns one for each output.
  Argument::List run(const Argument::List& arguments);

 private:
  void run_node(const Json& node);
  Argument run_higher_order(std::string_view name, const std::vector<Json>& arguments);
  Argument::List run_subgraph(const Json& argument, const Argument::List& operands);
  Argument::List decode_all(const std::vector<Json>& arguments, size_t first) const;

  Argument decode(const Json& argument) const;
  Argument decode(std::string_view kind, const Json& value) const;
  const Argument& named(std::string_view name) const;
  void assign(const Json& target, const Argument& value);
  void assign_tensor(const std::string& name, const TensorRef& tensor);
  ResultHints hints_for(const std::vector<Json>& outputs) const;

  Builder& b_;
  Json graph_;
  const Pt2Inputs& inputs_;
  const std::optional<Bindings>& example_;
  Decisions* decisions_;
  std::map<std::string, Argument, std::less<>> values_;
};

}  // namespace transom::torch
