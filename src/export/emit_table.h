#pragma once

#include <unordered_map>

#include "ir/ops/ops.h"
#include "transforms/legalize.h"

namespace transom {

/// Dispatches a node to a writer's `Rules`, which has for each op that the target knows
///
///     static void emit(Emitter&, const Node&, const T&);
///     static Support supports(const Node&, const T&, int version);  // may be left out, if it is always
///
/// So what a writer accepts stands beside how it writes it.
template <class Emitter>
class EmitTable {
 public:
  template <class Rules, class... T>
  static EmitTable of() {
    EmitTable table;
    (table.rows_.emplace(&definition_of<T>, Row{supports_as<Rules, T>, emit_as<Rules, T>}), ...);
    return table;
  }

  bool has(const Node& node) const { return rows_.contains(&node.op.definition()); }

  Support supports(const Node& node, int version) const {
    const auto row = rows_.find(&node.op.definition());
    return row == rows_.end() ? Support::no("there is no such op") : row->second.supports(node, version);
  }

  void emit(Emitter& emitter, const Node& node) const { rows_.at(&node.op.definition()).emit(emitter, node); }

 private:
  struct Row {
    Support (*supports)(const Node&, int);
    void (*emit)(Emitter&, const Node&);
  };

  template <class Rules, class T>
  static Support supports_as(const Node& node, int version) {
    if constexpr (requires(const T& op) { Rules::supports(node, op, version); }) {
      return Rules::supports(node, *node.op.as<T>(), version);
    }
    return Support::yes();
  }

  template <class Rules, class T>
  static void emit_as(Emitter& emitter, const Node& node) {
    Rules::emit(emitter, node, *node.op.as<T>());
  }

  std::unordered_map<const OpDefinition*, Row> rows_;
};

/// The dtype of the data that a node works on.
inline DType data_dtype(const Node& node) {
  if (node.inputs.empty()) return node.types[0].dtype;
  return node.inputs[is_data_operand(node.op, 0) || node.inputs.size() == 1 ? 0 : 1].dtype();
}

}  // namespace transom
