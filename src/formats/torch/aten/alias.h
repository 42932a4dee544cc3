#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "ir/builder.h"

namespace transom::torch {

/// A tensor's sizes and strides in the example that the model was exported with.
struct Strides {
  Ints sizes;
  Ints steps;
  int64_t offset = 0;

  /// Whether both reach the same addresses in the same order, so that one can be a view of the other.
  bool same_addresses(const Strides& other) const;
};

/// The numbers that a tensor of one of PyTorch's quantized types can hold. The graph has them as floats.
struct Grid {
  double scale = 1;
  int64_t zero_point = 0;
  DType integers = DType::u8;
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
  /// Makes any later write to this memory an error.
  void forbid_writes(std::string reason) const;
  /// For a new tensor that is either a copy or a view of `source`. After a write to one, the other cannot be read.
  void may_share_with(const TensorRef& source) const;
  bool shares_memory_with(const TensorRef& other) const;
  bool was_written() const;

  /// False after a write that may or may not have reached this tensor.
  bool is_readable() const;

  /// The same for all references to one tensor.
  const void* identity() const { return state_.get(); }
  /// The tensor that owns the memory.
  TensorRef base() const;
  /// Sets a base's contents without counting as a write by the model, for undoing and merging branches.
  void reset(Value contents) const;

  /// Whether it stands for a Python number, as in a trace, and so promotes like one.
  bool is_number() const;
  void mark_as_number() const;

  const std::optional<Grid>& grid() const;
  void set_grid(const Grid& grid) const;

  const std::optional<Strides>& strides() const;
  void set_strides(std::optional<Strides> strides) const;

 private:
  struct Memory;
  struct State;
  explicit TensorRef(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace transom::torch
