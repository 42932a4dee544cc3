#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "ir/graph.h"
#include "shape/bindings.h"
#include "transforms/interval.h"

namespace transom {

/// The ranges of the finite elements of constants. Each tensor is read only once.
class ConstantRanges {
 public:
  /// The range of a tensor that is not read is unknown.
  enum class Reads : uint8_t { all, integers };

  explicit ConstantRanges(Reads reads = Reads::all) : reads_(reads) {}
  Interval operator()(const Tensor& tensor);

 private:
  Reads reads_;
  /// An entry keeps its tensor alive, or another could take its address.
  std::map<std::tuple<const void*, int64_t, DType>, std::pair<Tensor, Interval>> known_;
};

/// What the bounds of a graph's values follow from.
struct Premises {
  /// One for each input.
  std::vector<Interval> inputs;
  /// The greatest value of each size. One that is not bound here goes up to the top of its range.
  Bindings greatest_sizes;
  /// Gets each value's bound as it is found, and returns the one to go on with.
  std::function<Interval(Value, const Interval&)> refine;
};

/// For each value of a graph, an interval that holds all its finite elements.
class Bounds {
 public:
  Bounds(const Graph& graph, const Premises& premises, ConstantRanges& constants);

  const Interval& operator[](Value value) const { return intervals_[value.id()]; }

 private:
  std::vector<Interval> intervals_;
};

/// Whether the node divides a tensor by its own norm, which may have been kept from zero on the way.
bool divides_by_own_norm(const Node& node);

}  // namespace transom
