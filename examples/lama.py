"""Converts a LaMa generator for an app: an image and a mask at 256, 512 or 1024 pixels in, and an image out.

Usage: lama.py FOLDER [big-lama.pt]

The second argument is a TorchScript generator that takes an image and a mask in 0..1. Without it, the small one of
make_inpainter.py stands in. The script also widens the range of a saved NeuralNetwork. Needs PyTorch.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from make_inpainter import Inpainter
from PIL import Image

import transom as ct
from transom.models.neural_network import flexible_shape_utils

SIDES = (256, 512, 1024)


class InPixels(torch.nn.Module):
    """An image output holds values from 0 to 255."""

    def __init__(self, generator: torch.nn.Module) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, image: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return torch.clamp(self.generator(image, (mask > 0).float()) * 255, 0, 255)


def convert_with_images(traced: torch.jit.ScriptModule) -> ct.Model:
    image_shape = ct.EnumeratedShapes(shapes=[[1, 3, side, side] for side in SIDES], default=[1, 3, 512, 512])
    mask_shape = ct.EnumeratedShapes(shapes=[[1, 1, side, side] for side in SIDES], default=[1, 1, 512, 512])
    return ct.convert(
        traced,
        convert_to="mlprogram",
        compute_precision=ct.precision.FLOAT32,
        compute_units=ct.ComputeUnit.CPU_AND_GPU,
        inputs=[
            ct.ImageType(name="image", shape=image_shape, scale=1 / 255.0),
            ct.ImageType(name="mask", shape=mask_shape, color_layout=ct.colorlayout.GRAYSCALE),
        ],
        outputs=[ct.ImageType(name="output")],
        skip_model_load=True,
    )


def widen_a_network(traced: torch.jit.ScriptModule, folder: Path) -> ct.Model:
    """The sizes have to be flexible from the start. At a fixed size, the Fourier transforms become fixed tables."""
    height, width = ct.RangeDim(256, 512), ct.RangeDim(256, 512)
    inputs = [ct.TensorType("image", (1, 3, height, width)), ct.TensorType("mask", (1, 1, height, width))]
    ct.convert(traced, convert_to="neuralnetwork", inputs=inputs).save(folder / "LaMa.mlmodel")

    spec = ct.utils.load_spec(folder / "LaMa.mlmodel")
    for feature, channels in zip(spec.description.input, (3, 1), strict=True):
        flexible_shape_utils.set_multiarray_ndshape_range(
            spec,
            feature_name=feature.name,
            lower_bounds=[1, channels, 256, 256],
            upper_bounds=[1, channels, 1024, 1024],
        )
    ct.utils.save_spec(spec, folder / "LaMa_updated.mlmodel")
    return ct.models.MLModel(folder / "LaMa_updated.mlmodel")


def scene(height: int, width: int) -> tuple[Image.Image, Image.Image]:
    colors = np.random.default_rng(0).integers(256, size=(5, 5, 3), dtype=np.uint8)
    mask = Image.new("L", (width, height))
    mask.paste(255, (width // 4, height // 3, width // 2, height // 2))
    return Image.fromarray(colors).resize((width, height), Image.Resampling.BICUBIC), mask


def as_tensors(image: Image.Image, mask: Image.Image) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255, torch.tensor(np.array(mask))[None, None].float()


@torch.no_grad()
def main(folder: Path, generator: torch.nn.Module) -> dict[str, float]:
    """Returns the largest difference from PyTorch in each case, in grey levels."""
    model = InPixels(generator).eval()
    traced = torch.jit.trace(model, as_tensors(*scene(256, 256)), check_trace=False)
    package = convert_with_images(traced)
    package.save(folder / "LaMa.mlpackage")

    differences = {}
    for side in SIDES:
        image, mask = scene(side, side)
        output = package.predict({"image": image, "mask": mask})["output"]
        expected = model(*as_tensors(image, mask))[0].permute(1, 2, 0).numpy()
        differences[f"ML Program at {side}"] = float(np.abs(np.array(output) - expected).max())

    wide = dict(zip(("image", "mask"), as_tensors(*scene(256, 600)), strict=True))
    (output,) = widen_a_network(traced, folder).predict(wide).values()
    differences["widened NeuralNetwork at 256 x 600"] = float(np.abs(output - model(**wide).numpy()).max())
    return differences


if __name__ == "__main__":
    chosen = torch.jit.load(sys.argv[2]) if len(sys.argv) > 2 else Inpainter()
    for case, difference in main(Path(sys.argv[1]), chosen).items():
        print(f"{case}: {difference:.2f} grey levels from PyTorch")
