#include "formats/torch/aten/nn/families.h"

namespace transom::torch {

std::vector<Family> nn_families() { return {activation_ops(), window_ops(), norm_ops(), fourier_ops()}; }

}  // namespace transom::torch
