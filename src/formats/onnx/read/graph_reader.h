#pragma once

#include <map>
#include <unordered_map>

#include "formats/onnx/read/body.h"
#include "formats/onnx/read/node.h"
#include "import/source_ops.h"

namespace transom::onnx {

/// Builds the nodes of a model's graphs, and inlines its functions.
class GraphReader {
 public:
  /// Fails, listing them all, if the main graph needs ops that are not supported.
  GraphReader(const ModelContext& context, const ProtoReader& proto, const Body& main);

  int64_t opset() const { return opset_; }
  Data read(const Data& inputs);

 private:
  struct Function {
    Body body;
    std::vector<ProtoReader> defaults;
    int64_t opset;
  };

  /// The names of one graph, or of one call of a function.
  struct Scope {
    const Scope* outer;
    /// Those of the call that this lies in, to which its nodes can refer.
    const AttributeMap* attributes;
    int64_t opset;
    std::unordered_map<std::string_view, Datum> values;

    const Datum& find(std::string_view name) const;
  };

  /// A function has no count while it is being counted.
  using NodeCounts = std::map<const Function*, std::optional<int64_t>>;

  const Function* function_called_by(const ProtoReader& proto) const;
  /// Notes the ops that are not supported, and counts the nodes, with each call of a function written out.
  int64_t survey(const Body& body, NodeCounts& counted, UnsupportedOps& unsupported, int depth);
  const Body& subgraph(const ProtoReader& holder);

  Data read(const Body& body, Scope scope, const Data& inputs);
  Data read_node(const ProtoReader& proto, const Scope& scope);
  Data call(const Function& callee, Data inputs, AttributeMap attributes);
  AttributeMap attributes_of(const ProtoReader& proto, const Scope& scope);

  ModelContext context_;
  const Body& main_;
  int64_t opset_;
  std::map<std::string, Function> functions_;
  /// By their place in the file.
  std::map<const char*, Body> subgraphs_;
  int depth_ = 0;
  int64_t nodes_left_ = 0;
};

}  // namespace transom::onnx
