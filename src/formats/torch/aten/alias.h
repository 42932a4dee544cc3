#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "ops/builder.h"

namespace transom::torch {

/// A tensor's sizes and strides in the example that the model was exported with.
struct Strides {
  Ints sizes;
  Ints steps;
  int64_t offset = 0;

  /// Whether both reach the same addresses in the same order, so that one can be a view of the other.
  bool same_addresses(const Strides& other) const;
};

/// How a view follows from its base.
struct View {
  std::function<Value(Builder&, Value base)> read;
  /// The base after the view was given new contents. Empty if several elements of the view share an address.
  std::function<Value(Builder&, Value base, Value contents)> write;
};

/// A PyTorch tensor, which unlike a graph value can be written to and can share memory with others.
///
/// It is a base or a view of another tensor. A write goes down the chain of views to the base, and any other view of
/// that base is computed again when it is next read. So aliasing ends here, and the graph is purely functional.
class TensorRef {
 public:
  explicit TensorRef(Value value);

  /// The type never changes, and asking for it builds nothing.
  const Type& type() const;
  Value read(Builder& b) const;
  void write(Builder& b, Value contents) const;

  TensorRef view(Builder& b, View view) const;
  /// Makes any later write to this memory an error, for when it cannot be told who else would see it.
  void forbid_writes(std::string reason) const;

  bool shares_memory_with(const TensorRef& other) const;
  bool was_written() const;

  const std::optional<Strides>& strides() const;
  void set_strides(std::optional<Strides> strides) const;

 private:
  struct Memory;
  struct State;
  explicit TensorRef(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace transom::torch
