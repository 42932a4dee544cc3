#pragma once

#include <map>
#include <set>

#include "base/proto.h"
#include "formats/onnx/tensors.h"
#include "ops/builder.h"

namespace transom::onnx {

/// Builds a nested graph on the given inputs, and returns its outputs.
using SubgraphReader = FunctionRef<Values(const ProtoReader& graph, const Values& inputs)>;

/// One node of a file being read. It notes which attributes were looked at, so that none can be ignored by accident.
class OnnxNode {
 public:
  OnnxNode(Builder& builder, const ProtoReader& proto, Values inputs, TensorSource& tensors,
           SubgraphReader read_subgraph);

  std::string_view type() const { return type_; }
  const Values& inputs() const { return inputs_; }
  Value input(size_t index) const;
  /// Absent if it is left out.
  Value optional_input(size_t index) const { return index < inputs_.size() ? inputs_[index] : Value(); }
  Shape input_sizes(size_t index, Range range = {}) const { return b.to_sizes(input(index), range); }
  Ints input_integers(size_t index) const;
  double input_number(size_t index) const;

  bool has(std::string_view name) const { return attributes_.contains(name); }
  int64_t integer(std::string_view name, int64_t fallback);
  int64_t axis(int64_t fallback, int64_t rank) { return wrap_axis(integer("axis", fallback), rank); }
  Ints integers(std::string_view name, Ints fallback);
  double real(std::string_view name, double fallback);
  std::string_view text(std::string_view name, std::string_view fallback);
  /// The position of a text attribute among `choices`, the first of which is the default.
  size_t choice(std::string_view name, std::span<const std::string_view> choices);
  Tensor tensor(std::string_view name);
  Values run_subgraph(std::string_view name, const Values& inputs);

  /// Refuses an integer attribute unless it has this value, which is its default.
  void expect_default(std::string_view name, int64_t value);
  void expect_all_read() const;

  Builder& b;

 private:
  const ProtoReader* look_up(std::string_view name);
  const ProtoReader& required(std::string_view name);

  std::string_view type_;
  Values inputs_;
  TensorSource& tensors_;
  SubgraphReader read_subgraph_;
  std::map<std::string_view, ProtoReader> attributes_;
  std::set<std::string_view> unread_;
};

using OpReader = Values (*)(OnnxNode&);
const std::map<std::string_view, OpReader>& op_readers();

}  // namespace transom::onnx
