"""A corpus of written files, which Core ML itself runs on each set of compute units.

Off a Mac, each is only written and verified.
"""

import runpy
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import transom
from transom import RangeDim, TensorType

ROOT = Path(__file__).parents[2]
IOS18 = {"minimum_deployment_target": transom.target.iOS18}
NETWORK = {"convert_to": "neuralnetwork"}


class Layers(nn.Module):
    """A module from `function(self, *inputs)`, with these layers and buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            (self.register_buffer if isinstance(part, torch.Tensor) else self.add_module)(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def shapes(*all_shapes):
    return {"inputs": [TensorType(shape=shape) for shape in all_shapes]}


def cached_attention(self, x):
    self.cache[1, :, :, 3:4] = x
    return F.scaled_dot_product_attention(x, self.cache[1, :, :, :4], self.cache[1, :, :, :4])


def suppress(_, corners, scores):
    return scores[torchvision.ops.nms(torch.cat([corners, corners + 0.5], 1), scores, 0.3)[:1]]


def corpus():
    side, length = RangeDim(16, 64, default=32), RangeDim(2, 32, default=8)
    encoder = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    cache = {"states": [transom.StateType(TensorType(shape=(2, 1, 2, 32, 32)), name="cache")]}
    return {
        "inpainter": (ROOT / "examples" / "inpainter.pt2", {}),
        "classifier": (torchvision.models.mobilenet_v3_small(), shapes((1, 3, 64, 64))),
        "classifier as a network": (torchvision.models.resnet18(), shapes((1, 3, 64, 64)) | NETWORK),
        "encoder": (encoder, shapes((1, length, 32))),
        "encoder with fused attention": (encoder, shapes((1, length, 32)) | IOS18),
        "first token in a network": (Layers(lambda _, x: x[:, 0]), shapes((1, length, 8)) | NETWORK),
        "cache": (Layers(cached_attention, cache=torch.zeros(2, 1, 2, 32, 32)), shapes((1, 2, 1, 32)) | cache | IOS18),
        "super-resolution": (
            nn.Sequential(nn.Conv2d(3, 12, 3), nn.PixelShuffle(2)),
            shapes(transom.EnumeratedShapes([(1, 3, 32, 32), (1, 3, 64, 48)])),
        ),
        "norms": (nn.Sequential(nn.InstanceNorm3d(4), nn.GroupNorm(2, 4)), shapes((1, 4, 3, side, 8))),
        "pooling": (nn.AdaptiveAvgPool2d(1), shapes((1, 3, side, side))),
        "warp": (
            Layers(lambda _, x, grid: F.grid_sample(x, grid * 2.4 - 1.2, align_corners=False)),
            shapes((1, 2, 8, 8), (1, 5, 5, 2)),
        ),
        "recurrence": (Layers(lambda self, x: self.cell(x)[0], cell=nn.LSTM(8, 8)), shapes((length, 1, 8))),
        "suppression": (Layers(suppress), shapes((20, 2), (20,))),
    }


@pytest.mark.parametrize("name", corpus())
def test_core_ml_predicts_what_transom_does(name, tmp_path):
    torch.manual_seed(0)
    model, options = corpus()[name]
    converted = transom.convert(model.eval() if isinstance(model, nn.Module) else model, **options)
    converted.save(path := tmp_path / ("m.mlmodel" if "convert_to" in options else "m.mlpackage"))
    assert converted.report.verified
    if sys.platform != "darwin":
        pytest.skip("Core ML only runs on macOS")
    assert runpy.run_path(str(ROOT / "scripts" / "compare_on_mac.py"))["main"]([str(path)]) == 0
