#pragma once

#include <map>

#include "ir/builder.h"

namespace transom::backward {

/// The cotangents of some values. Iteration is in the order in which the values were built.
class Cotangents {
 public:
  struct Entry {
    Value value;
    Value cotangent;
  };

  /// Adds to the value's cotangent. An absent one is zero.
  void add(Builder& b, Value value, Value cotangent);
  void add(Builder& b, const Cotangents& others);
  /// Removes the value's cotangent and returns it, or an absent value.
  Value take(Value value);
  /// The same, with zeros for none.
  Value take_or_zeros(Builder& b, Value value);
  const std::map<size_t, Entry>& entries() const { return entries_; }

 private:
  std::map<size_t, Entry> entries_;
};

/// Carries cotangents from results to operands, along the paths that lead to a source.
class Sweep {
 public:
  explicit Sweep(Builder& builder) : b(builder) {}

  void add_source(Value value) { sources_.insert(value.id()); }
  /// Whether the value is a source, or changes with one in a way that has a gradient.
  bool is_active(Value value);

  /// Goes back through all nodes whose values have at least the id `first`, and returns the cotangents that reach
  /// earlier values. Those of the sources on the way are added to `passed`.
  Cotangents run(Cotangents pending, size_t first, Cotangents* passed = nullptr);

  Builder& b;

 private:
  bool has_active_operand(const Node& node);
  Cotangents through(const Node& node, const Values& cotangents);

  std::unordered_set<size_t> sources_;
  std::unordered_map<const Node*, bool> active_;
};

/// Whether the sweep can go through this op as it is.
bool has_rule(const Op& op);

// In control.cpp. Each takes the cotangents of a node's results, and returns those of what it reads.
Cotangents through_if(Sweep& sweep, const Node& node, const Values& cotangents);
Cotangents through_while(Sweep& sweep, const Node& node, const Values& cotangents);
Cotangents through_recurrent(Sweep& sweep, const Node& node, const Values& cotangents);

}  // namespace transom::backward
