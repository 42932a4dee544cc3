#pragma once

#include "formats/torch/aten/table.h"

// The ops of `torch`, `torch.linalg` and `torch.special`. Each family is the file of that name in this folder.
namespace transom::torch {

Family assembly_ops();
Family counting_ops();

Family factory_ops();
Family indexing_ops();
Family linalg_ops();
Family logic_ops();
Family matrix_ops();
Family metric_ops();
Family ordering_ops();
Family pointwise_ops();
Family product_ops();
Family reduction_ops();
Family scan_ops();
Family special_ops();
Family split_ops();
Family view_ops();

}  // namespace transom::torch
