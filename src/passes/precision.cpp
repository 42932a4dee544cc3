#include "passes/precision.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>

#include "base/cast.h"
#include "base/deferred.h"
#include "base/half.h"
#include "passes/rewrite.h"
#include "passes/simplify.h"

namespace transom {
namespace {

struct Magnitudes {
  bool has_mask = false;
  bool too_large = false;

  void add(double value) {
    const double size = std::abs(value);
    has_mask |= size >= kMaskMagnitude && !std::isinf(size);
    too_large |= size > Half::kMax && size < kMaskMagnitude;
  }
};

/// Finds the magnitudes of constants, and reads each only once.
class MagnitudeScanner {
 public:
  Magnitudes operator()(Value value) {
    const Tensor* tensor = constant_of(value);
    if (tensor == nullptr || !is_float(tensor->dtype()) || tensor->dtype() == DType::f16) return {};
    const auto [entry, is_new] = known_.try_emplace({identity_of(*tensor), tensor->size(), tensor->dtype()});
    if (is_new) entry->second = scan(*tensor);
    return entry->second;
  }

 private:
  static Magnitudes scan(const Tensor& tensor) {
    std::atomic<bool> has_mask = false;
    std::atomic<bool> too_large = false;
    for_each_piece(deferred_cast(tensor, DType::f32), [&](const Tensor& piece) {
      const auto largest_below = [&](float limit) {
        return largest_magnitude(piece.data<float>(), piece.size(), limit);
      };
      const float largest = largest_below(std::numeric_limits<float>::infinity());
      if (largest >= kMaskMagnitude) has_mask = true;
      if (largest > Half::kMax && largest_below(kMaskMagnitude) > Half::kMax) too_large = true;
    });
    return {has_mask, too_large};
  }

  std::map<std::tuple<const void*, int64_t, DType>, Magnitudes> known_;
};

bool has_large_constant(const Node& node, MagnitudeScanner& magnitudes_of) {
  Magnitudes attributes;
  for (const Field& field : node.op.fields()) {
    if (const auto* number = std::get_if<double*>(&field)) attributes.add(**number);
  }
  return attributes.too_large || attributes.has_mask ||
         std::ranges::any_of(node.inputs, [&](Value input) { return magnitudes_of(input).too_large; });
}

bool computes_on_floats(const Node& node) {
  if (!node.regions.empty() || node.op.as<Cast>() != nullptr || node.op.as<Fft>() != nullptr) return false;
  const auto complex = [](Value value) { return is_complex(value.dtype()); };
  return std::ranges::any_of(node.inputs, [](Value input) { return is_float(input.dtype()); }) &&
         std::ranges::none_of(node.inputs, complex) && !is_complex(node.types[0].dtype);
}

Values compute_floats_in(Builder& b, const Node& node, Values inputs, DType dtype) {
  for (Value& input : inputs) {
    if (is_float(input.dtype())) input = b.cast(input, dtype);
  }
  return cast_results(b, b.build_node(node.op, inputs), node);
}

/// A mask becomes the largest float16 and not infinity, or a fully masked softmax row would be NaN.
Value saturate_mask(Builder& b, Value x) {
  const Value finite = b.less(b.abs(x), std::numeric_limits<double>::infinity());
  return b.select(finite, b.min(b.max(x, -Half::kMax), Half::kMax), x);
}

/// An epsilon must not round to zero.
Value keep_nonzero(Builder& b, Value x) {
  const std::optional<double> number = is_float(x.dtype()) ? scalar_of(x) : std::nullopt;
  if (!number || *number == 0 || std::abs(*number) >= Half::kSmallest) return x;
  return b.full(x.dtype(), x.shape(), std::copysign(Half::kSmallest, *number));
}

/// For each value, whether it depends on a float input or on weights.
std::vector<bool> find_signal(const Graph& graph) {
  std::vector<bool> signal(graph.value_count());
  for (const Value input : graph.inputs()) signal[input.id()] = is_inexact(input.dtype());
  for (const Node* node : graph.body().nodes) {
    const auto* constant = node->op.as<Constant>();
    const bool weights = constant != nullptr && is_inexact(constant->value.dtype()) && constant->value.rank() > 1 &&
                         constant->value.size() > 1;
    const bool fed = std::ranges::any_of(node->inputs, [&](Value input) { return signal[input.id()]; });
    for (const Value result : node->results())
      signal[result.id()] = is_inexact(result.dtype()) && (weights || fed || !node->regions.empty());
  }
  return signal;
}

}  // namespace

Graph narrow_all(const Graph& graph) {
  return to_half_precision(graph, [](const Node&) { return false; });
}

Graph to_half_precision(const Graph& graph, FunctionRef<bool(const Node&)> is_exempt) {
  const std::vector<bool> signal = find_signal(graph);
  const auto is_signal = [&](Value value) { return signal[value.id()]; };
  const auto is_computed_number = [&](Value value) {
    return is_float(value.dtype()) && !is_signal(value) && constant_of(value) == nullptr &&
           value.shape().product() == 1;
  };
  MagnitudeScanner magnitudes_of;
  const NodeRewrite narrow = [&](Builder& b, const Node& old, Values inputs) -> std::optional<Values> {
    if (!computes_on_floats(old) || has_large_constant(old, magnitudes_of) ||
        std::ranges::any_of(old.inputs, is_computed_number))
      return std::nullopt;
    const bool has_signal = std::ranges::any_of(old.inputs, is_signal);
    const bool narrowed = has_signal && !is_exempt(old);
    // A mask that is built in float32 is cast later, so it has to be saturated all the same.
    const bool builds_mask = only_moves_data(old.op) || old.op == Binary{BinaryFn::mul};
    for (Value& input : inputs) {
      if ((has_signal || builds_mask) && magnitudes_of(input).has_mask) input = saturate_mask(b, input);
      if (narrowed) input = keep_nonzero(b, input);
    }
    return narrowed ? compute_floats_in(b, old, inputs, DType::f16) : b.build_node(old.op, inputs);
  };
  return rebuild(graph, simplify_node, narrow, false);
}

Graph to_single_precision(const Graph& graph) {
  const auto is_short = [](DType dtype) { return is_float(dtype) && byte_width(dtype) == 2; };
  return rebuild(graph, simplify_node, [&](Builder& b, const Node& old, const Values& inputs) -> std::optional<Values> {
    if (!computes_on_floats(old) || std::ranges::none_of(inputs, is_short, &Value::dtype)) return std::nullopt;
    Values widened = inputs;
    for (Value& input : widened) {
      // The rounding of the op before is dropped with its cast.
      if (input.produced_by<Cast>() != nullptr && input.node().inputs[0].dtype() == DType::f32 &&
          is_short(input.dtype()))
        input = input.node().inputs[0];
    }
    return compute_floats_in(b, old, widened, DType::f32);
  });
}

}  // namespace transom
