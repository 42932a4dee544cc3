#include "transforms/fold.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/ops/ops.h"
#include "reference/evaluate.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "transforms/fold_encoded.h"
#include "weights/encoded_tensor.h"

namespace transom {
namespace {

// A result may take twice its operands' bytes, which lets a cast widen weights, plus one of these allowances.
constexpr double kAllowance = 1 << 20;
constexpr double kAllowanceForRepeats = 1 << 12;
// The limits on what is computed on the way to a reduction, and then thrown away.
constexpr double kLargestIntermediate = 1 << 26;
constexpr int kMostIntermediates = 64;

/// Infinite unless the node has a kernel, one result and only fixed sizes.
double result_bytes(const Node& node) {
  const bool is_plain = node.types.size() == 1 && !node.op.definition().defines_sizes && has_kernel(node);
  if (!is_plain || !node.types[0].shape.is_constant() || !node.op.sizes().is_constant())
    return std::numeric_limits<double>::infinity();
  auto bytes = static_cast<double>(byte_width(node.types[0].dtype));
  for (const int64_t size : node.types[0].shape.values()) bytes *= static_cast<double>(size);
  return bytes;
}

bool follows_from_constants(Value value, int& visits_left, double most_bytes = kLargestIntermediate) {
  if (constant_of(value) != nullptr) return true;
  const Node& node = value.node();
  return --visits_left >= 0 && result_bytes(node) <= most_bytes && std::ranges::all_of(node.inputs, [&](Value input) {
    return follows_from_constants(input, visits_left, most_bytes);
  });
}

/// Whether `gains` has a number for each index of the first axes of `x`, and is repeated along the others.
bool scales_runs(const Tensor& gains, const Tensor& x) {
  const auto repeated = std::ranges::mismatch(gains.shape(), x.shape()).in1;
  return x.dtype() == DType::f32 && gains.rank() == x.rank() && gains.size() < x.size() &&
         std::all_of(repeated, gains.shape().end(), [](int64_t size) { return size == 1; });
}

/// A compressed weight is decoded in float32 even if it is then widened, and a modest power of two keeps its digits.
bool scales_exactly_in_single(const Tensor& x, double gain) {
  if (x.dtype() != DType::f64) return x.dtype() == DType::f32 || x.dtype() == DType::f16;
  int exponent = 0;
  return compression::is_encoded(x) && std::frexp(gain, &exponent) == 0.5 && std::abs(exponent) <= 32;
}

/// What is commonly done to a weight is put off, so that a writer can do it piece by piece.
std::optional<Tensor> deferred(const Op& op, const Tensors& operands) {
  if (operands.empty() || operands[0].byte_size() < kSmallestDeferredBytes) return std::nullopt;
  const Tensor& x = operands[0];
  if (const auto* cast = op.as<Cast>(); cast != nullptr && is_float(x.dtype()) && is_float(cast->dtype))
    return deferred_cast(x, cast->dtype);
  if (op == Transpose{{1, 0}}) return deferred_transpose(x);
  if (op != Binary{BinaryFn::mul}) return std::nullopt;
  const Tensor& gains = operands[1];
  if (scales_runs(gains, x)) return deferred_scaling(x, gains);
  const bool is_uniform = gains.size() == 1 && gains.rank() <= x.rank();
  if (!is_uniform || !scales_exactly_in_single(x, to_double(gains))) return std::nullopt;
  return deferred_cast(deferred_scaling(deferred_cast(x, DType::f32), cast(gains, DType::f32)), x.dtype());
}

Tensor computed(const Node& node) {
  Tensors operands;
  for (const Value input : node.inputs)
    operands.push_back(constant_of(input) != nullptr ? *constant_of(input) : computed(input.node()));
  if (const std::optional<Tensor> later = deferred(node.op, operands)) return *later;
  // A reshape keeps a deferred operand as it is. Any other op reads it, and the graph is not to keep what was read.
  if (node.op.as<Reshape>() == nullptr) std::ranges::transform(operands, operands.begin(), lease);
  Bindings none;
  return evaluate(node, operands, none)[0];
}

/// The result of a node that keeps a weight compressed, which costs nothing however large it is.
std::optional<Tensor> still_encoded(const Node& node) {
  if (std::isinf(result_bytes(node)) || !std::ranges::all_of(node.inputs, constant_of)) return std::nullopt;
  Tensors operands;
  for (const Value input : node.inputs) operands.push_back(*constant_of(input));
  if (std::optional<Tensor> weight = fold_encoded(node, operands)) return weight;
  if (operands.empty() || !compression::is_encoded(operands[0])) return std::nullopt;
  const std::optional<Tensor> later = deferred(node.op, operands);
  return later && (node.op != Binary{BinaryFn::mul} || operands[1].size() == 1) ? later : std::nullopt;
}

/// The size of the largest constant that a value follows from.
double largest_source(Value value) {
  double bytes = constant_of(value) != nullptr ? static_cast<double>(constant_of(value)->byte_size()) : 0;
  for (const Value input : value.node().inputs) bytes = std::max(bytes, largest_source(input));
  return bytes;
}

/// What an ONNX file spells as arithmetic: codes that are unpacked into bytes, and a lookup of such codes in a table.
std::optional<Tensor> as_decoded_weight(const Node& node) {
  constexpr double kMostCodesInByte = 8;
  const bool unpacks = node.op == Cast{DType::u8} && node.inputs[0].dtype() == DType::i32;
  const Tensor* table = node.op == Gather{0} && is_float(node.types[0].dtype) ? constant_of(node.inputs[0]) : nullptr;
  const bool looks_up = table != nullptr && table->rank() == 1 && table->size() <= 256;
  if ((!unpacks && !looks_up) || std::isinf(result_bytes(node))) return std::nullopt;
  const Value codes = node.inputs.back();
  const auto count = static_cast<double>(codes.shape().product().value());
  int visits_left = kMostIntermediates;
  if (count < kSmallestDeferredBytes || !follows_from_constants(codes, visits_left, 16 * count) ||
      count > kMostCodesInByte * largest_source(codes))
    return std::nullopt;
  const Tensor numbers = constant_of(codes) != nullptr ? *constant_of(codes) : computed(codes.node());
  const Tensor bytes = cast(numbers, DType::u8);
  if (unpacks) return bytes;
  if (bytes_of(cast(bytes, numbers.dtype())) != bytes_of(numbers)) return std::nullopt;
  Ints shape(bytes.rank(), 1);
  shape.insert(shape.end(), {table->size(), 1});
  return compression::looked_up(bytes, table->reshaped(shape), 0);
}

/// Arithmetic does not undo a weight's compression. Moving it may, since layers only take constant weights.
double budget_from(const Tensor& operand, const Op& op) {
  const bool is_compact = compression::is_encoded(operand) && !only_moves_data(op);
  return 2 * static_cast<double>(is_compact ? static_cast<size_t>(operand.size()) : operand.byte_size());
}

}  // namespace

std::optional<Values> fold_constants(Builder& b, const Node& node) {
  if (node.op.as<Constant>() != nullptr) return std::nullopt;
  if (const std::optional<Tensor> weight = still_encoded(node)) return Values{b.constant(*weight)};
  try {
    if (const std::optional<Tensor> weight = as_decoded_weight(node)) return Values{b.constant(*weight)};
  } catch (const Error&) {
    return std::nullopt;  // As below.
  }
  double budget = node.op.as<Expand>() != nullptr ? kAllowanceForRepeats : kAllowance;
  // A reduction may be small again where its operand was too large to fold.
  int visits_left = node.op.as<Reduce>() != nullptr ? kMostIntermediates : 0;
  for (const Value input : node.inputs) {
    if (!follows_from_constants(input, visits_left)) return std::nullopt;
    if (const Tensor* tensor = constant_of(input)) budget += budget_from(*tensor, node.op);
  }
  if (result_bytes(node) > budget) return std::nullopt;

  Tensor result;
  try {
    result = computed(node);
  } catch (const Error&) {
    return std::nullopt;  // It may lie in a branch that never runs. If it does run, it fails there.
  }
  return Values{b.constant(result)};
}

}  // namespace transom
