#include "formats/coreml/program/write/writer.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"
#include "formats/coreml/boundary.h"
#include "formats/coreml/program/write/function.h"
#include "formats/coreml/program/write/lower_ops.h"
#include "formats/coreml/traits.h"
#include "formats/coreml/program/write/write_ops.h"
#include "ir/ops/recurrent.h"
#include "transforms/fuse.h"
#include "export/integer_range.h"
#include "export/interface.h"
#include "transforms/precision.h"

namespace transom::coreml {
namespace {

Target target(int version) {
  return {.name = fmt::format("Core ML for iOS {}", ios_of_version(version)),
          .supports = [version](const Node& node) { return supports_op(node, version); },
          .lower = lower_op,
          .most_rank = kMostRank,
          .fuses_attention = version >= kIos18,
          .largest_integer = integer_limits(DType::i32).highest};
}

/// The graph with Core ML's types at its interface, and with checks where those could give wrong values.
Graph adapted(const Program& source, int version) {
  const auto external = [&](const Type& type) { return boundary_type(type, version); };
  std::optional<Graph> in_range = keep_integers_in_range(source.graph, target(version).largest_integer);
  if (!in_range) return adapt_interface(source, SizeLimits::declared, external);
  return adapt_interface({std::move(*in_range), source.signature}, SizeLimits::declared, external);
}

Graph lower_in_single_precision(const Program& source, int version) {
  return legalize(fuse(to_single_precision(adapted(source, version))), target(version));
}

std::vector<std::string> all_blockers(const Graph& graph, const Signature& signature, int version) {
  const std::vector<std::string> at_interface = interface_blockers(graph, signature, version);
  return at_interface.empty() ? find_blockers(graph, target(version)) : at_interface;
}

/// The first version that has the interface and the native ops, and that keeps the weights in the precision that is
/// asked for.
int oldest_version(const Program& source, Precision precision) {
  if (!trait_blockers(source.graph, source.signature, kIos17).empty()) return kIos18;
  const auto is_native_recurrence = [](const Node* node) {
    return node->op.as<Recurrent>() != nullptr && node->op.as<Recurrent>()->cell != Cell::gru;
  };
  if (precision == Precision::fp16 && std::ranges::any_of(source.graph.body().nodes, is_native_recurrence))
    return kIos17;
  const auto has_half = [](const Values& values) { return std::ranges::count(values, DType::f16, &Value::dtype) > 0; };
  const auto is_better_on_ios16 = [](const Node& node) {
    return averages_flexible_axes(node) || node.op.as<PixelUnshuffle>() != nullptr;
  };
  const Graph& graph = source.graph;
  return has_half(graph.inputs()) || has_half(graph.outputs()) || any_node(graph, is_better_on_ios16) ? kIos16 : kIos15;
}

MilModel assemble(const Program& program, const Graph& source, int version) {
  return {describe(program, source, version), opset_name(version), emit_function(program, version)};
}

}  // namespace

Translation translate(const Program& source, const WriteOptions& options) {
  const int oldest = options.ios ? version_of_ios(*options.ios) : oldest_version(source, options.precision);
  const int newest = options.ios ? oldest : kIos18;  // Nothing that is written needs a later one.

  std::vector<std::string> warnings;
  const Signature signature = adapted_signature(source, warnings);
  for (int version = oldest;; ++version) {
    std::optional<half::Prepared> prepared;
    if (options.precision == Precision::fp16) prepared = half::prepare(adapted(source, version), target(version));
    Program program{prepared ? legalize(prepared->graph, target(version)) : lower_in_single_precision(source, version),
                    signature};
    std::vector<std::string> found = all_blockers(program.graph, signature, version);
    // Narrowing runs the model, so it waits until the version is settled.
    if (found.empty() && prepared) {
      program.graph = legalize(options.narrow(std::move(*prepared)), target(version));
      found = all_blockers(program.graph, signature, version);
    }
    if (found.empty()) return {assemble(program, source.graph, version), warnings};
    const bool hopeless = version == newest || !all_blockers(program.graph, signature, newest).empty();
    check(!hopeless, "{} cannot hold this model exactly:{}", options.ios ? target(version).name : "Core ML",
          TextBlock::of(found));
  }
}

std::vector<std::string> blockers(const Program& source) {
  return all_blockers(lower_in_single_precision(source, kIos26), source.signature, kIos26);
}

}  // namespace transom::coreml
