#include "formats/coreml/program/write/native_ops.h"

#include "ir/type_rule.h"

// The passes that build these have checked the operands.
namespace transom::coreml {

Types Split::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  Types parts;
  for (const int64_t size : sizes) parts.push_back({x.dtype, x.shape.with(axis, size)});
  return parts;
}

Types ScaledAttention::types(TypeRule& rule) const {
  const Type& query = rule.input(0);
  return {{query.dtype, query.shape.with(query.rank() - 1, rule.input(2).shape.back())}};
}

Types ChannelProduct::types(TypeRule& rule) const {
  return {{rule.input(0).dtype, rule.input(0).shape.with(3, rule.input(1).shape[3])}};
}

Types ChannelNorm::types(TypeRule& rule) const { return {rule.input(0)}; }

Types SelectBoxes::types(TypeRule& rule) const { return {{DType::i32, {rule.input(0).shape[0], most_kept}}}; }

}  // namespace transom::coreml
