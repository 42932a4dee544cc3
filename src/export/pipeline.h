// The one order in which passes take a program to a target:
//
//     integer-range, interface, single-precision, fuse (or in float16: safe-forms, narrow),
//     the writer's early passes, legalize, the writer's late passes
//
// The rewrites for the Neural Engine come before "narrow", so they are checked at the limit of float32.
//
// A writer describes its format as a `Backend`, and gets a graph that has only what it accepts.
#pragma once

#include <functional>

#include "export/guard_checks.h"
#include "transforms/half/prepare.h"

namespace transom {

struct Pass {
  std::string_view name;
  /// Nothing leaves the graph as it is.
  std::function<std::optional<Graph>(const Graph&)> run;
};

struct Backend {
  Target target;
  SizeLimits size_limits;
  /// The type in which an input or an output crosses the boundary.
  std::function<Type(const Type&)> boundary_type;
  /// Nothing keeps the model's own types.
  std::optional<Precision> precision;
  std::vector<Pass> before_legalizing;
  std::optional<Unit> unit;
};

inline std::string_view name_of(Precision precision) { return precision == Precision::fp16 ? "fp16" : "fp32"; }

/// What the driver adds to a writer's pipeline.
struct PipelineHooks {
  /// The pass "narrow". The driver's own also verifies the translation, and calibrates.
  half::Narrowing narrow = half::narrow_unmeasured;
  /// Sees the graph after each pass.
  std::function<void(std::string_view pass, const Graph&)> after_pass;
};

class Pipeline {
 public:
  /// Runs the passes before "narrow", none of which runs the model. `hooks` has to outlive this.
  Pipeline(const Program& source, Backend backend, const PipelineHooks& hooks);

  const Target& target() const { return backend_.target; }
  std::optional<Unit> unit() const { return backend_.unit; }
  bool narrows() const { return backend_.precision == Precision::fp16; }
  /// The legal graph as it would be without narrowing. It tells a writer whether narrowing is worth its time.
  Graph preview() const;
  /// Runs the passes up to "legalize". It can be called once.
  Graph finish();
  /// For the writer's own passes on the legal graph.
  Graph apply(const Pass& pass, Graph graph) const;
  /// For the last graph, whose nodes are written in their order.
  Graph in_file_order(Graph graph) const;

 private:
  void prepare_for_engine(Graph graph);
  void show(std::string_view pass, const Graph& graph) const;

  Backend backend_;
  const PipelineHooks& hooks_;
  half::Prepared prepared_;
};

/// A legal program for these values of some of its sizes. It has the same weights, in the same precision.
Program with_sizes_fixed(const Program& legal, const Bindings& sizes, const Target& target);

}  // namespace transom
