#include "import/join.h"

#include <algorithm>

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "shape/bindings.h"
#include "transforms/size_conditions.h"

namespace transom {
namespace {

/// Joins two functions of a vector of n elements, at a test of n.
class Join : public ::testing::Test {
 protected:
  using Path = FunctionRef<Value(Builder&, Value)>;

  Graph join(const Condition& test, Path when_true, Path when_false) const {
    const auto graph_of = [&](Path path) {
      Builder b;
      const Value result = path(b, b.input({DType::f32, {n_}}));
      return std::move(b).finish({result, truth_of(b, test)});
    };
    return join_paths(graph_of(when_true), graph_of(when_false), 1, {});
  }

  /// The ops on floats, with the sides of a branch in brackets.
  static std::string outline(const Region& region) {
    std::string text;
    for (const Node* node : region.nodes) {
      if (!is_float(node->types[0].dtype) || node->inputs.empty()) continue;
      text += (text.empty() ? "" : " ") + node->op.name();
      for (const Region* side : node->regions) text += "[" + outline(*side) + "]";
    }
    return text;
  }

  const Dim n_ = Dim::symbol("n", {1, 64});
};

TEST_F(Join, KeepsWhatBothPathsShareOutsideTheBranch) {
  const Graph graph = join(
      less(8, n_), [](Builder& b, Value x) { return b.exp(b.sin(b.abs(x))); },
      [](Builder& b, Value x) { return b.exp(b.cos(b.abs(x))); });
  EXPECT_EQ(outline(graph.body()), "abs if[sin][cos] exp");
  EXPECT_EQ(graph.outputs().size(), 1);
}

TEST_F(Join, ComputesNoNodeTwice) {
  const auto with_skip = [](Builder& b, Value h, Value deeper) { return b.neg(b.add(b.exp(h), deeper)); };
  const Graph graph = join(
      less(8, n_), [&](Builder& b, Value x) { return with_skip(b, b.sin(x), b.sin(b.exp(b.sin(x)))); },
      [&](Builder& b, Value x) { return with_skip(b, b.cos(x), b.cos(b.exp(b.cos(x)))); });
  EXPECT_EQ(outline(graph.body()), "if[sin exp sin][cos exp cos] add neg");
}

TEST_F(Join, NeedsNoBranchWhereOnePathServesForBoth) {
  const auto padded = [&](Builder& b, Value x) { return b.exp(b.pad_axis(x, 0, 0, floor_mod(-n_, 8))); };
  const auto plain = [](Builder& b, Value x) { return b.exp(x); };
  EXPECT_EQ(outline(join(divides(8, n_), plain, padded).body()), "pad exp");
  EXPECT_EQ(outline(join(divides(4, n_), plain, padded).body()), "if[exp][pad exp]");
}

TEST_F(Join, AGuardOfOnePathBindsOnlyThatPath) {
  const auto even = [&](Builder& b, Value x) {
    b.require(divides(2, n_), "it is even");
    return b.sin(x);
  };
  const Graph graph = join(less(8, n_), even, [](Builder& b, Value x) { return b.sin(x); });
  for (const int64_t value : {7, 9, 10}) {
    Bindings sizes;
    sizes.bind(n_, value);
    const auto holds = [&](const Condition& guard) { return sizes.evaluate(guard) == Truth::yes; };
    EXPECT_EQ(std::ranges::all_of(graph.body().guards, holds), value != 9);
  }
}

}  // namespace
}  // namespace transom
