#include "verify/divergence.h"

#include <unordered_map>

#include "support/error.h"
#include "support/text.h"
#include "tensor/cast.h"
#include "tensor/strided.h"

namespace transom {
namespace {

constexpr int64_t kMostKept = 1 << 14;

/// Evenly spread elements of a value, so that those of a whole model fit in memory.
struct Excerpt {
  int64_t count = 0;
  Tensor numbers;

  Excerpt() = default;
  Excerpt(const Tensor& all, int64_t first, int64_t stride) : count(all.size() / stride) {
    const int64_t step = count / kMostKept + 1;
    const Tensor picked = gather_strided(all, {(count + step - 1) / step}, {first, {step * stride}});
    numbers = is_inexact(all.dtype()) ? numbers_of(picked) : picked;
  }
};

/// Calls `visit(key, excerpt)` for the value, or for each plane of a complex one under the name that lowering gives it.
template <class Visitor>
void for_each_plane(Value value, const Tensor& tensor, const Visitor& visit) {
  if (value.label().empty()) return;
  const std::string key = to_identifier(value.label());
  if (!is_complex(tensor.dtype())) return visit(key, Excerpt(tensor, 0, 1));
  const Tensor all = as_real_pairs(tensor);
  visit(key + "_real", Excerpt(all, 0, 2));
  visit(key + "_imag", Excerpt(all, 1, 2));
}

}  // namespace

std::vector<LayerError> layer_errors(const Executor& source, const Tensors& source_inputs, const Executor& converted,
                                     const Tensors& converted_inputs, const Standard& standard) {
  std::unordered_map<std::string, Excerpt> seen;
  converted.run(converted_inputs, [&](Value value, const Tensor& tensor) {
    for_each_plane(value, tensor, [&](const std::string& key, Excerpt excerpt) { seen[key] = std::move(excerpt); });
  });

  std::vector<LayerError> found;
  source.run(source_inputs, [&](Value value, const Tensor& tensor) {
    for_each_plane(value, tensor, [&](const std::string& key, const Excerpt& expected) {
      const auto twin = seen.find(key);
      if (twin == seen.end() || twin->second.count != expected.count) return;
      const Distance distance = measure(expected.numbers, twin->second.numbers, {.is_half = standard.is_half});
      // A few decisions may tip in half precision.
      const double error =
          standard.is_half && !is_inexact(tensor.dtype()) ? distance.overall : standard.error(distance);
      found.push_back({value.node().describe(), value.node().location, error});
    });
  });
  return found;
}

}  // namespace transom
