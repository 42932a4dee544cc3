#include "formats/torch/aten/tensor/families.h"

namespace transom::torch {

std::vector<Family> tensor_families() {
  return {pointwise_ops(), logic_ops(),    special_ops(), view_ops(),      split_ops(),  assembly_ops(),
          matrix_ops(),    indexing_ops(), factory_ops(), reduction_ops(), metric_ops(), scan_ops(),
          ordering_ops(),  counting_ops(), product_ops(), linalg_ops()};
}

}  // namespace transom::torch
