#pragma once

#include <functional>
#include <map>

#include "transforms/half/rules.h"

namespace transom::half {

/// A graph in float32 that is ready to be narrowed: legal for its target, apart from the norms that have a safe form.
struct Prepared {
  Graph graph;
  Marks marks;
};

struct Narrowed {
  /// With casts where its inputs and outputs are wider.
  Graph graph;
  /// The ops of the prepared graph that stay in float32, in order. Arithmetic on sizes and positions, and all inside a
  /// loop, stays so too, and is not listed.
  std::vector<std::pair<const Node*, Reason>> kept;
};

/// Takes a graph to float16 as far as that is safe for the inputs that the evidence covers.
class Narrower {
 public:
  /// `prepared` has to outlive this.
  Narrower(const Prepared& prepared, Evidence evidence);
  Narrower(const Narrower&) = delete;
  Narrower& operator=(const Narrower&) = delete;

  const Roles& roles() const { return roles_; }
  /// `exemption` may give further ops a reason to stay in float32.
  Narrowed narrow(FunctionRef<Reason(const Node&)> exemption) const;

 private:
  class Run;

  const Graph& graph_;
  const Marks& marks_;
  Evidence evidence_;
  ConstantRanges constants_;
  Roles roles_;
  Magnitudes magnitudes_;
  std::vector<Reason> precise_;
  /// For each later step of an attention that is kept whole, its product of query and key.
  std::map<const Node*, const Node*> attention_scores_;
};

/// The inputs that a model is made safe for before anything is known of them.
Evidence assumed_evidence(const Graph& graph);

/// Narrows a graph that was not run.
Graph narrow_unmeasured(const Prepared& prepared);

}  // namespace transom::half
