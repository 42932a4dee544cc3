"""Converts a published model. It downloads weights, so it is not among the quick tests: see scripts/test-models."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import skimage.data
import timm
import torch
from PIL import Image

COMMAND = Path(sys.executable).with_name("transom")


def top_five(logits):
    return np.argsort(-logits[0])[:5].tolist()


def test_resnet18_gives_pytorchs_top_five_on_a_photograph(tmp_path):
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photograph = prepare(Image.fromarray(skimage.data.chelsea()))[None]
    expected = top_five(model(photograph).detach().numpy())
    np.save(tmp_path / "photograph.npy", photograph.numpy())

    batch = {0: torch.export.Dim("batch", min=1, max=16)}
    program = torch.export.export(model, (torch.randn(2, 3, 224, 224),), dynamic_shapes=(batch,))
    torch.export.save(program, tmp_path / "resnet18.pt2")
    for arguments in (
        "convert resnet18.pt2 -o resnet18.mlpackage",
        "convert resnet18.pt2 -o resnet18.onnx",
        "run resnet18.mlpackage -i x=photograph.npy -o logits.npz",
    ):
        subprocess.run([COMMAND, *arguments.split()], cwd=tmp_path, check=True)

    (from_package,) = np.load(tmp_path / "logits.npz").values()
    (from_onnx,) = onnxruntime.InferenceSession(tmp_path / "resnet18.onnx").run(None, {"x": photograph.numpy()})
    print("top five:", expected, top_five(from_package), top_five(from_onnx))
    assert top_five(from_package) == expected
    assert top_five(from_onnx) == expected
