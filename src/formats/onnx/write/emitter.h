#pragma once

#include <map>
#include <optional>

#include "export/size_arithmetic.h"
#include "export/value_names.h"
#include "io/proto.h"

namespace transom::onnx {

/// The attributes of a node being written.
class Attributes {
 public:
  Attributes& integer(std::string_view name, int64_t value);
  Attributes& integers(std::string_view name, const Ints& values);
  Attributes& real(std::string_view name, double value);
  Attributes& text(std::string_view name, std::string_view value);
  Attributes& texts(std::string_view name, std::initializer_list<std::string_view> values);
  Attributes& graph(std::string_view name, const ProtoWriter& value);
  /// For an op outside the standard.
  Attributes& domain(std::string_view name);
  const ProtoWriter& fields() const { return fields_; }

 private:
  Attributes& add(std::string_view name, int64_t type, ProtoWriter value);

  ProtoWriter fields_;
};

/// Collects the nodes and initializers of a model's graph.
class Emitter : public SizeArithmetic {
 public:
  using Names = std::vector<Name>;
  struct Port {
    Name name;
    Type type;
  };

  /// Large tensors go to `external` if that is given, and are listed as lying in the file `external_name`.
  Emitter(const Program& program, int opset, OutputFile* external, std::string external_name);

  /// The encoded graph.
  ProtoWriter emit_program();

  int opset() const { return opset_; }
  ValueNames& names() { return names_; }
  Names operands(const Node& node) const;

  void emit_node(std::string_view type, const Names& inputs, const Names& outputs, const Attributes& attributes = {});
  /// Writes the op that gives a node's one result.
  void finish(const Node& node, std::string_view type, const Names& inputs, const Attributes& attributes = {});
  /// Writes an op on the way there, and returns its result.
  Name step(std::string_view type, const Names& inputs, const Attributes& attributes = {});

  /// For the ops whose axes were an attribute before they became an input: Squeeze, Unsqueeze and the reductions.
  void emit_with_axes(std::string_view type, const Name& x, const Ints& axes, const Name& result);

  /// Bytes are packed if `bits` is 4.
  void add_initializer(const Name& name, const Tensor& value, int bits = 8);
  Name scalar(DType dtype, double value);

  /// Writes a region's nodes into the current graph, and returns its results.
  std::vector<Port> emit_region(const Region& region, const Names& arguments);
  /// A nested graph, whose nodes `body` writes and whose outputs it returns.
  ProtoWriter subgraph(const std::vector<Port>& inputs, FunctionRef<std::vector<Port>()> body);

  Name emit_binary(BinaryFn fn, const Name& x, const Name& y, bool nonnegative) override;

 private:
  Name emit_literal(const Tensor& value) override;
  Name emit_shape(const Name& tensor, int rank) override;
  Name emit_element(const Name& vector, int64_t index) override;
  Name emit_concat(const Names& parts, int length) override;

  const Program& program_;
  int opset_;
  OutputFile* external_;
  std::string external_name_;
  ValueNames names_;
  ProtoWriter nodes_;
  ProtoWriter initializers_;
};

}  // namespace transom::onnx
