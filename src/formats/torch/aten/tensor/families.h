#pragma once

#include "formats/torch/aten/table.h"

// The ops of `torch`, `torch.linalg` and `torch.special`. Each family is the file of that name in this folder.
namespace transom::torch {

Family assembly_ops();
Family factory_ops();
Family indexing_ops();
Family pointwise_ops();
Family product_ops();
Family reduction_ops();
Family view_ops();

}  // namespace transom::torch
