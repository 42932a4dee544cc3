#pragma once

#include <map>
#include <unordered_set>

#include "export/size_arithmetic.h"
#include "export/value_names.h"
#include "formats/coreml/description.h"
#include "formats/coreml/network/message.h"

namespace transom::coreml::nn {

/// Collects the layers of a network. Every value is a blob of floats, and one without axes a blob of shape [1].
class Emitter : public SizeArithmetic {
 public:
  using Names = std::vector<Name>;

  explicit Emitter(const Program& program) : program_(program), names_(program.graph, program.signature) {}

  Record emit_network();

  /// The oldest that has all the layers so far.
  int version() const { return version_; }
  void need_ios14() { version_ = kIos14; }

  ValueNames& names() { return names_; }
  /// A constant gets a layer only once it is needed as a blob: most are weights inside their layers.
  Name blob(Value value);
  Names blobs(const Values& values);

  // A layer's kind is the name of its parameters.
  void add_layer(const Record& parameters, const Names& inputs, const Names& outputs);
  /// Writes a step on the way to a result.
  Name step(const Record& parameters, const Names& inputs);
  /// Writes the layer that gives a node's result, by default from the node's own operands.
  void finish(const Node& node, const Record& parameters, const Names& inputs);
  void finish(const Node& node, const Record& parameters) { finish(node, parameters, blobs(node.inputs)); }
  /// States the one rank of the input and the output of the last layer.
  void declare_rank(int rank);
  void copy(const Name& from, const Name& to) { add_layer(Record("copy"), {from}, {to}); }

  /// A region as the network `field` of a layer. It reads its parameters from blobs, and copies its results to some.
  Record nested_network(std::string_view field, const Region& region, const Names& parameters, const Names& results);

 private:
  Name emit_literal(const Tensor& value) override;
  Name emit_shape(const Name& tensor, int rank) override;
  Name emit_element(const Name& vector, int64_t index) override;
  Name emit_binary(BinaryFn fn, const Name& x, const Name& y, bool nonnegative) override;
  Name emit_concat(const Names& parts, int length) override;

  void emit_nodes(const Region& region);
  void add_constant(const Name& name, const Tensor& value);

  const Program& program_;
  ValueNames names_;
  int version_ = kIos13;
  /// Constants all go first in the outermost network, where every nested one sees them.
  std::vector<Record> constants_;
  std::vector<Record> layers_;
  std::unordered_set<Name> consumed_;
  std::unordered_set<Name> layer_names_;
};

}  // namespace transom::coreml::nn
