#include "runtime/cpu/plan/lowering.h"

namespace transom {

View Lowering::rounded(const View& x) const {
  return node.types[0].dtype == DType::f16 ? arrays.compute({kernels::simd::Function::Kind::round_to_half}, {x}) : x;
}

void Lowering::prepare(fast::Weighted& kernel, std::string_view name, const View& weight,
                       std::vector<View>& reads) const {
  if (weights != nullptr && arrays.schedule().is_constant(weight)) {
    weights->supply(kernel, weight, node, name, arrays.schedule());
  } else {
    reads.push_back(weight);
  }
}

void Lowering::run(std::string_view name, std::unique_ptr<fast::Layer> layer, const View& x, const View& weight) const {
  std::vector<View> reads{x};
  prepare(*layer, name, weight, reads);
  arrays.run(name, std::move(layer), reads);
}

}  // namespace transom
