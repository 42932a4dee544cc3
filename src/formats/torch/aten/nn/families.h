#pragma once

#include "formats/torch/aten/table.h"

// The ops of `torch.nn`, `torch.fft` and torchvision. Each family is the file of that name in this folder.
namespace transom::torch {

Family activation_ops();
Family attention_ops();
Family convolution_ops();
Family distance_ops();
Family fourier_ops();
Family loss_ops();
Family norm_ops();
Family pooling_ops();
Family quantizer_ops();
Family quantized_layer_ops();
Family random_ops();
Family recurrent_ops();
Family resampling_ops();
Family vision_ops();

}  // namespace transom::torch
