#include "verify/cost.h"

#include <algorithm>

#include "ir/ops/ops.h"
#include "ir/program.h"
#include "support/error.h"

namespace transom {
namespace {

/// An element of any other op takes as long as this many multiply-adds of a product.
constexpr double kWorkPerElement = 16;
/// For the types and ops that have no vectorized kernel.
constexpr double kSlowdown = 8;
// Guesses for what only the data decides.
constexpr int64_t kUnknownSize = 256;
constexpr double kIterations = 256;
/// An unknown size often grows with a sequence, as the frames of speech do with its phonemes.
constexpr int64_t kStretch = 3;
constexpr int64_t kLongestStretched = 4096;

class Estimate {
 public:
  Estimate(const Graph& graph, const Bindings& sizes) : sizes_(sizes) {
    for (const Dim& symbol : input_symbols(graph)) {
      if (const int64_t length = sizes.evaluate(symbol); length <= kLongestStretched)
        unknown_ = std::max(unknown_, kStretch * length);
    }
  }

  double work(const Region& region) {
    double total = 0;
    for (const Node* node : region.nodes) total += work(*node);
    return total;
  }

  double largest_tensor = 0;

 private:
  double size(const Dim& dim) const {
    if (const std::optional<int64_t> known = sizes_.find(dim)) return static_cast<double>(*known);
    const Dim guessed = substitute(dim, [&](const Dim& symbol) {
      return Dim(sizes_.find(symbol).value_or(std::clamp(unknown_, symbol.range().lowest, symbol.range().highest)));
    });
    return static_cast<double>(guessed.constant().value_or(unknown_));
  }
  double count(const Shape& shape) const {
    double product = 1;
    for (const Dim& dim : shape) product *= std::max(size(dim), 0.0);
    return product;
  }

  /// The terms in each element of the result.
  double terms(const Node& node) {
    const Op& op = node.op;
    if (const auto* product = op.as<MatMul>()) return size(node.inputs[0].dim(product->transpose_a ? -2 : -1));
    if (op.as<Linear>() || op.as<Conv>()) return count(node.inputs[1].shape().from(1));
    if (op.as<ConvTranspose>() != nullptr) return count(node.inputs[1].shape().without(1));
    if (op.as<Recurrent>() != nullptr) return 8 * (size(node.inputs[0].dim(-1)) + size(node.types[0].shape.back()));
    if (const auto* pool = op.as<Pool>()) return kWorkPerElement * static_cast<double>(element_count(pool->kernel));
    if (const auto* fft = op.as<Fft>()) {
      // It is written as products with tables.
      const double length = std::min(size(fft->length), 2048.0);
      return 4 * length + 16 * kWorkPerElement * length * length / std::max(count(node.types[0].shape), 1.0);
    }
    if (op.as<Attention>() != nullptr) {
      const double keys = size(node.inputs[1].dim(-2));
      const Shape& shape = node.types[0].shape;
      largest_tensor = std::max(largest_tensor, count(shape.first(shape.rank() - 1)) * keys);
      return keys * (2 + 4 * kWorkPerElement / std::max(size(shape.back()), 1.0));
    }
    return op.as<ArgSort>() || op.as<GridSample>() ? 16 * kWorkPerElement : 0;
  }

  double work(const Node& node) {
    if (node.op.as<Constant>() != nullptr) return 0;
    if (node.op.as<If>() != nullptr) return std::max(work(*node.regions[0]), work(*node.regions[1]));
    if (node.op.as<While>() != nullptr) return kIterations * (work(*node.regions[0]) + work(*node.regions[1]));
    double elements = count(node.types[0].shape);
    largest_tensor = std::max(largest_tensor, elements);
    const double products = elements * terms(node);
    if (!only_moves_data(node.op) && !node.inputs.empty()) elements = std::max(elements, count(node.inputs[0].shape()));
    const DType dtype = node.types[0].dtype;
    const bool is_fast = dtype == DType::f32 || dtype == DType::f16 || dtype == DType::c64 || dtype == DType::boolean;
    return (products + elements * kWorkPerElement) * (is_fast ? 1 : kSlowdown);
  }

  const Bindings& sizes_;
  int64_t unknown_ = kUnknownSize;
};

}  // namespace

Cost cost_at(const Graph& graph, const Bindings& sizes) {
  Estimate estimate(graph, sizes);
  for (const Value input : graph.inputs()) {
    double elements = 1;
    for (const int64_t size : sizes.evaluate(input.shape())) elements *= static_cast<double>(size);
    estimate.largest_tensor = std::max(estimate.largest_tensor, elements);
  }
  try {
    const double work = estimate.work(graph.body());
    return {work, estimate.largest_tensor};
  } catch (const Error&) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return {kInfinity, kInfinity};  // A size overflows.
  }
}

}  // namespace transom
