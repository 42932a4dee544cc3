#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/location.h"
#include "ir/op.h"
#include "shape/condition.h"
#include "support/function_ref.h"

namespace transom {

struct Node;

/// One result of a node. A default-constructed value is absent.
class Value {
 public:
  Value() = default;
  Value(const Node& node, int index) : node_(&node), index_(index) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node& node() const { return *node_; }
  /// Dense within the graph, for side tables.
  size_t id() const;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  /// Negative axes count from the end.
  const Dim& dim(int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  /// The source model's name for this tensor, if it has one. Labels survive passes and are written to files,
  /// which is how verification lines two models up.
  const std::string& label() const;

  /// The attributes of the producing op, if it is a `T`.
  template <class T>
  const T* produced_by() const;

  bool operator==(const Value&) const = default;

 private:
  friend class Graph;

  const Node* node_ = nullptr;
  int index_ = 0;
};

/// A list of nodes in dependency order. It can read the values of the regions around it.
struct Region {
  Values parameters;
  std::vector<const Node*> nodes;
  Values results;
  /// Must hold whenever the region runs.
  std::vector<Condition> guards;
};

struct Node {
  Op op;
  Values inputs;
  Types types;
  std::vector<const Region*> regions;
  LocationPtr location;

  // Set by the graph.
  std::vector<std::string> labels;
  size_t first_value_id = 0;

  Value result(int index = 0) const { return {*this, index}; }
  Values results() const;
  /// For messages: the source op and its place, or else this op's name.
  std::string describe() const;
};

/// The op of a region's parameters, which are not among its nodes.
struct Parameter {
  TRANSOM_OP("parameter");
};

/// Owns nodes and regions. The builder appends to it; after `finish` it does not change, and passes make new graphs.
class Graph {
 public:
  Graph();

  const Region& body() const { return *regions_[0]; }
  const Values& inputs() const { return body().parameters; }
  const Values& outputs() const { return body().results; }
  size_t value_count() const { return value_count_; }

  Region& mutable_body() { return *regions_[0]; }
  Region& add_region();
  Value add_parameter(Region& region, Type type);
  const Node& add_node(Region& region, Node node);
  /// Does nothing if the value has a label already.
  void offer_label(Value value, const std::string& label);

  /// Removes dead nodes, and lists the others depth first from the results. That order depends only on the graph's
  /// structure, so code that builds nodes may leave C++'s order of evaluation open.
  void finish();

 private:
  struct Entry {
    std::unique_ptr<Node> node;
    Region* region = nullptr;  ///< null for a parameter
  };

  Node& adopt(Node node, Region* region);

  std::vector<std::unique_ptr<Region>> regions_;
  std::vector<Entry> entries_;  ///< by the id of the node's first value
  size_t value_count_ = 0;
};

/// Visits a region's nodes in order, and those of a nested region before the node that holds it.
void for_each_node(const Region& region, FunctionRef<void(const Node&)> visit);

/// The same nodes, in the same order, as a list.
std::vector<const Node*> all_nodes(const Graph& graph);

/// Whether it holds for some node, in any region.
bool any_node(const Graph& graph, FunctionRef<bool(const Node&)> holds);

/// How often each value, by id, is an operand or a result.
std::vector<int> count_uses(const Graph& graph);

Types types_of(const Values& values);

/// The symbols of the inputs' sizes, in order of first appearance.
Shape input_symbols(const Graph& graph);

inline size_t Value::id() const { return node_->first_value_id + index_; }
inline const Type& Value::type() const { return node_->types[index_]; }
inline const std::string& Value::label() const { return node_->labels[index_]; }

template <class T>
const T* Value::produced_by() const {
  return node_->op.as<T>();
}

}  // namespace transom
