#pragma once

#include <functional>
#include <limits>
#include <string>

#include "ir/graph.h"

namespace transom {

/// A target's answer to "can you run this node?"
struct Support {
  static Support yes() { return {true}; }
  /// The node is decomposed if it can be. `limit` is what the user is told otherwise.
  static Support no(std::string limit) { return {false, std::move(limit)}; }
  static Support only_if(bool holds, std::string_view limit) { return holds ? yes() : no(std::string(limit)); }
  /// Not with these operands, but after casting them.
  static Support via(DType dtype) { return {false, "", dtype}; }

  bool native = false;
  std::string limit;
  std::optional<DType> dtype;
};

class Builder;

/// What a writer, or the runtime, accepts.
struct Target {
  std::string name;
  std::function<Support(const Node&)> supports;
  /// The target's own form of a node that it does not support, which is tried before the op's decomposition.
  std::optional<Values> (*lower)(Builder&, const Node&) = nullptr;
  int most_rank = std::numeric_limits<int>::max();
  bool has_complex = false;
  /// Whether its writer puts an attention together again, if all of that is in one precision.
  bool fuses_attention = false;
  /// Off for the runtime, so that verification runs the source without the rewrites that it is checking.
  bool simplifies = true;
  /// Integer arithmetic beyond this overflows.
  int64_t largest_integer = std::numeric_limits<int64_t>::max();
};

/// Rewrites whatever the target does not accept into what it does. Nodes with no such form stay, for `find_blockers`.
Graph legalize(const Graph& graph, const Target& target);

/// One line for each kind of node that the target does not accept, with its count and first place.
std::vector<std::string> find_blockers(const Graph& graph, const Target& target);

/// Fails with all blockers at once, if there are any.
void expect_legal(const Graph& graph, const Target& target);

}  // namespace transom
