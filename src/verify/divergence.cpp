#include "verify/divergence.h"

#include <cmath>
#include <unordered_map>

#include "base/cast.h"
#include "base/error.h"
#include "base/half.h"
#include "base/text.h"
#include "passes/precision.h"

namespace transom {
namespace {

constexpr size_t kMostKept = 1 << 14;

/// Evenly spread elements of a value, so that those of a whole model fit in memory.
struct Excerpt {
  size_t count = 0;
  std::vector<double> numbers;

  Excerpt() = default;
  Excerpt(const std::vector<double>& all, size_t first, size_t stride) : count(all.size() / stride) {
    for (size_t i = 0; i < count; i += count / kMostKept + 1) numbers.push_back(all[first + i * stride]);
  }
};

/// Calls `visit(key, excerpt)` for the value, or for each plane of a complex one under the name that lowering gives it.
template <class Visitor>
void for_each_plane(Value value, const Tensor& tensor, const Visitor& visit) {
  if (value.label().empty()) return;
  const std::string key = to_identifier(value.label());
  const std::vector<double> all = numbers_of(tensor);
  if (!is_complex(tensor.dtype())) return visit(key, Excerpt(all, 0, 1));
  visit(key + "_real", Excerpt(all, 0, 2));
  visit(key + "_imag", Excerpt(all, 1, 2));
}

}  // namespace

std::vector<LayerError> layer_errors(const Executor& source, const Tensors& source_inputs, const Executor& converted,
                                     const Tensors& converted_inputs, const Measure& measure) {
  std::unordered_map<std::string, Excerpt> seen;
  converted.run(converted_inputs, [&](Value value, const Tensor& tensor) {
    for_each_plane(value, tensor, [&](const std::string& key, Excerpt excerpt) { seen[key] = std::move(excerpt); });
  });

  std::vector<LayerError> found;
  source.run(source_inputs, [&](Value value, const Tensor& tensor) {
    for_each_plane(value, tensor, [&](const std::string& key, Excerpt expected) {
      const auto twin = seen.find(key);
      if (twin == seen.end() || twin->second.count != expected.count) return;
      const std::vector<double>& actual = twin->second.numbers;
      // Masks are meant to shrink to what half precision can hold.
      for (size_t i = 0; measure.is_half() && i < actual.size(); ++i) {
        if (std::abs(expected.numbers[i]) >= kMaskMagnitude && std::abs(actual[i]) >= Half::kMax / 2)
          expected.numbers[i] = actual[i];
      }
      found.push_back({value.node().describe(), measure.error(expected.numbers, actual, !is_inexact(tensor.dtype()))});
    });
  });
  return found;
}

}  // namespace transom
