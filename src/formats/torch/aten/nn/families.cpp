#include "formats/torch/aten/nn/families.h"

namespace transom::torch {

std::vector<Family> nn_families() {
  return {activation_ops(), convolution_ops(), pooling_ops(),   resampling_ops(),     norm_ops(),
          attention_ops(),  recurrent_ops(),   loss_ops(),      distance_ops(),       fourier_ops(),
          vision_ops(),     random_ops(),      quantizer_ops(), quantized_layer_ops()};
}

}  // namespace transom::torch
