#include "passes/fold.h"

#include <algorithm>

#include "eval/evaluate.h"

namespace transom {
namespace {

// A result may take twice its operands' bytes, which lets a cast widen weights, plus one of these allowances.
constexpr double kAllowance = 1 << 20;
constexpr double kAllowanceForRepeats = 1 << 12;

}  // namespace

std::optional<Values> fold_constants(Builder& b, const Node& node) {
  if (node.op.as<Constant>() != nullptr || node.op.definition().defines_sizes) return std::nullopt;
  if (node.types.size() != 1 || !has_kernel(node)) return std::nullopt;
  Tensors operands;
  double budget = node.op.as<Expand>() != nullptr ? kAllowanceForRepeats : kAllowance;
  for (const Value input : node.inputs) {
    const Tensor* tensor = constant_of(input);
    if (tensor == nullptr) return std::nullopt;
    operands.push_back(*tensor);
    budget += 2 * static_cast<double>(tensor->byte_size());
  }
  const Type& type = node.types[0];
  if (!type.shape.is_constant() || !node.op.sizes().is_constant()) return std::nullopt;
  auto bytes = static_cast<double>(byte_width(type.dtype));
  for (const int64_t size : type.shape.values()) bytes *= static_cast<double>(size);
  if (bytes > budget) return std::nullopt;

  Tensor result;
  try {
    Bindings none;
    result = evaluate(node, operands, none)[0];
  } catch (const Error&) {
    return std::nullopt;  // It may lie in a branch that never runs. If it does run, it fails there.
  }
  return Values{b.constant(result)};
}

}  // namespace transom
