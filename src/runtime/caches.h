#pragma once

#include <unordered_set>

#include "ir/graph.h"
#include "runtime/cpu/plan/workspace.h"
#include "shape/bindings.h"

// A model that generates has a cache of keys and values, whose length is new in every call. The few nodes that extend
// and read it run without a plan. What lies between them has the same sizes in each call, and keeps its plans.
namespace transom {

/// (query, keys, values[, bias]), as in `kernels::fast::CacheReading`.
struct CachedAttention {
  double scale = 1;
  Dim length;
  bool clears_nan = false;
  TRANSOM_OP("cached_attention", scale, length, clears_nan);
};

/// Makes one such op of each attention, however it is spelled, whose keys and values extend inputs of the graph.
/// Nothing if no input is extended.
std::optional<Graph> with_cached_attention(const Graph& graph);

class CacheNodes {
 public:
  CacheNodes() = default;
  explicit CacheNodes(const Graph& graph);

  /// The attentions, and the `Concat` or `SliceUpdate` before them.
  bool has(const Node& node) const { return nodes_.contains(&node); }
  /// Whether a size may be new in each call, which is any that no query has.
  bool varies(const Dim& size) const;
  /// Whether it writes into an input that nothing else reads.
  bool may_overwrite(const Node& node) const { return overwriting_.contains(&node); }

 private:
  std::unordered_set<const Node*> nodes_;
  std::unordered_set<const Node*> overwriting_;
  Shape steady_symbols_;
};

/// Writes into tensors that were given up for that, and takes it all back unless it is told to keep it.
class Overwrites {
 public:
  Overwrites() = default;
  Overwrites(const Overwrites&) = delete;
  Overwrites& operator=(const Overwrites&) = delete;
  ~Overwrites();

  void write(const std::byte* from, size_t count, std::byte* to);
  void keep() { earlier_.clear(); }

 private:
  std::vector<std::pair<std::byte*, std::string>> earlier_;
};

/// With `overwrites`, a `SliceUpdate` happens in its first operand.
Tensor run_cache_node(const Node& node, const Tensors& operands, const Bindings& sizes, Workspace& workspace,
                      Overwrites* overwrites);

}  // namespace transom
