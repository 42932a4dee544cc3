#pragma once

#include "formats/torch/aten/table.h"

// The ops of `torch.nn`, `torch.fft` and torchvision. Each family is the file of that name in this folder.
namespace transom::torch {

Family activation_ops();
Family fourier_ops();
Family norm_ops();
Family window_ops();

}  // namespace transom::torch
