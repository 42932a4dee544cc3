"""A model as parts that run in order."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import transom
import transom.optimize.coreml as cto
from support import assert_close, cli, run_torch


class Pyramid(nn.Module):
    """Its inner sizes are expressions, a mask reaches every layer, and a skip and an output leave early."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 32, 3, 2)
        self.layers = nn.ModuleList(nn.Conv2d(32, 32, 5, padding=2) for _ in range(6))

    def forward(self, image, gain):
        x = early = self.first(image)
        for layer in self.layers:
            x = torch.where(gain > 0, layer(x).tanh(), x)
        return early, torch.nn.functional.interpolate(x + early, image.shape[2:])


def size_of(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def run_in_order(parts, values):
    for part in map(transom.load, parts):
        values = values | part.predict({name: values[name] for name in part.input_names})
    return values


@pytest.mark.parametrize("suffix", [".mlpackage", ".aimodel", ".onnx", ".mlmodel"])
def test_parts_stay_below_a_size_and_give_the_whole(suffix, tmp_path):
    model, side = Pyramid().eval(), transom.RangeDim(5, 40, 9)
    inputs = [transom.TensorType("image", (1, 3, side, 8)), transom.TensorType("gain", (1, 32, 1, 1))]
    whole = transom.convert(model, inputs=inputs, outputs=["early", "late"], convert_to="onnx")
    whole.save(source := tmp_path / "source.onnx")
    cli("convert", source, "-o", path := tmp_path / f"m{suffix}", "--precision", "fp32")
    parts = json.loads(cli("split", path, "-o", tmp_path / "parts", "--size", "250kB", "--json").stdout)["parts"]
    assert parts == [str(tmp_path / "parts" / f"m_chunk{number}{suffix}") for number in (1, 2, 3)]
    assert all(size_of(tmp_path / part) <= 250_000 for part in parts)
    image, gain = torch.rand(1, 3, 14, 8), torch.randn(1, 32, 1, 1)
    values = run_in_order(parts, {"image": image.numpy(), "gain": gain.numpy()})
    assert_close([values["early"], values["late"]], run_torch(model, [image, gain]))
    assert "need more" in cli("split", path, "-o", tmp_path / "none", "--size", "50kB", status=1).stderr


def test_halves_of_a_compressed_classifier(tmp_path):
    model = nn.Sequential(nn.Flatten(), *(nn.Linear(192, 192) for _ in range(4)), nn.Linear(192, 3)).eval()
    whole = transom.convert(
        model,
        inputs=[transom.ImageType("image", (1, 3, 8, 8), scale=1 / 255)],
        classifier_config=transom.ClassifierConfig(["a", "b", "c"]),
        minimum_deployment_target=transom.target.iOS18,
    )
    whole = cto.palettize_weights(whole, cto.OptimizationConfig(cto.OpPalettizerConfig(nbits=4)))
    transom.models.utils.bisect_model(whole, tmp_path)
    parts = [tmp_path / f"chunk{number}.mlpackage" for number in (1, 2)]
    assert all(2 * 192 * 96 < size_of(part) < 2.7 * 192 * 96 for part in parts)
    given = {"image": np.random.default_rng(0).integers(0, 256, (1, 3, 8, 8)).astype(np.float32)}
    expected, values = whole.predict(given), run_in_order(parts, given)
    assert {name: values[name] for name in expected} == expected
    transom.utils.bisect_model(whole, tmp_path, merge_chunks_to_pipeline=True)
    assert transom.load(tmp_path / "chunked_pipeline.mlpackage").predict(given) == expected


def test_halves_in_a_pipeline_keep_an_output_that_the_second_half_reads(tmp_path):
    model, sample = Pyramid().eval(), (torch.rand(1, 3, 9, 8), torch.randn(1, 32, 1, 1))
    transom.convert(model, example_inputs=sample, outputs=["early", "late"]).save(path := tmp_path / "m.mlpackage")
    transom.utils.bisect_model(path, tmp_path / "out", merge_chunks_to_pipeline=True)
    joined = transom.load(tmp_path / "out" / "m_chunked_pipeline.mlpackage")
    values = joined.predict({"image": sample[0], "gain": sample[1]})
    assert_close([values["early"], values["late"]], run_torch(model, sample), 1e-2)
