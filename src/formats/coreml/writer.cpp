#include "formats/coreml/writer.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/coreml/boundary.h"
#include "formats/coreml/function.h"
#include "formats/coreml/traits.h"
#include "formats/coreml/write_ops.h"
#include "passes/fuse.h"
#include "passes/interface.h"
#include "passes/precision.h"

namespace transom::coreml {
namespace {

Target target(int version) {
  return {.name = fmt::format("Core ML for iOS {}", ios_of_version(version)),
          .supports = [version](const Node& node) { return supports_op(node, version); },
          .most_rank = kMostRank,
          .largest_integer = integer_limits(DType::i32).highest};
}

Graph lower(const Graph& source, int version, const WriteOptions& options) {
  const Precision precision = options.precision;
  Graph graph = adapt_interface(source, [&](const Type& type) { return boundary_type(type, version); });
  graph = legalize(fuse(precision == Precision::fp32 ? to_single_precision(graph) : std::move(graph)), target(version));
  return precision == Precision::fp16 ? legalize(options.narrow(graph), target(version)) : std::move(graph);
}

std::vector<std::string> all_blockers(const Graph& graph, const Signature& signature, int version) {
  const std::vector<std::string> at_interface = interface_blockers(graph, signature, version);
  return at_interface.empty() ? find_blockers(graph, target(version)) : at_interface;
}

MilModel assemble(const Program& program, const Graph& source, int version) {
  return {describe(program, source, version), opset_name(version), emit_function(program, version)};
}

}  // namespace

Translation translate(const Program& source, const WriteOptions& options) {
  const auto is_half = [](Value value) { return value.dtype() == DType::f16; };
  const bool has_half_interface =
      std::ranges::any_of(source.graph.inputs(), is_half) || std::ranges::any_of(source.graph.outputs(), is_half);
  const bool needs_newest = !trait_blockers(source.graph, source.signature, kIos17).empty();
  const int oldest = options.ios          ? version_of_ios(*options.ios)
                     : needs_newest       ? kIos18
                     : has_half_interface ? kIos16
                                          : kIos15;
  const int newest = options.ios ? oldest : kIos18;  // Nothing that is written needs a later one.

  std::vector<std::string> warnings;
  const Signature signature = adapted_signature(source, warnings);
  for (int version = oldest;; ++version) {
    const Program program{lower(source.graph, version, options), signature};
    const std::vector<std::string> found = all_blockers(program.graph, signature, version);
    if (found.empty()) return {assemble(program, source.graph, version), warnings};
    const bool hopeless = version == newest || !all_blockers(program.graph, signature, newest).empty();
    check(!hopeless, "{} cannot hold this model exactly:\n  {}", options.ios ? target(version).name : "Core ML",
          join(found, "\n  "));
  }
}

std::vector<std::string> blockers(const Program& source) {
  return all_blockers(lower(source.graph, kIos26, {.precision = Precision::fp32}), source.signature, kIos26);
}

}  // namespace transom::coreml
