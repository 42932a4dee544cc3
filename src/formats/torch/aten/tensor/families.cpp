#include "formats/torch/aten/tensor/families.h"

namespace transom::torch {

std::vector<Family> tensor_families() {
  return {pointwise_ops(), view_ops(), assembly_ops(), indexing_ops(), factory_ops(), reduction_ops(), product_ops()};
}

}  // namespace transom::torch
