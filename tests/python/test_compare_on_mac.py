"""The script for Mac owners. There is no Core ML here, so PyTorch stands in for its `predict`."""

import runpy
import types
from types import SimpleNamespace as Bag

import coremltools
import numpy as np
import pytest
import torch
from coremltools.models.compute_plan import MLComputePlan
from PIL import Image

import transom
from support import ROOT, save

SCRIPT = runpy.run_path(str(ROOT / "scripts" / "compare_on_mac.py"))


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Converts x -> 2x, and runs the script as if Core ML answered with `answer`."""
    source = save(tmp_path / "m.pt2", lambda x: 2 * x, torch.rand(1, 3, 4, 5), ranges=[{2: (2, 9)}])

    def compare(answer, **options):
        transom.convert(source, **options).save(path := tmp_path / "m.mlpackage")
        stand_in = types.SimpleNamespace(
            get_spec=transom.load(path).get_spec, predict=answer, get_compiled_model_path=str
        )
        monkeypatch.setattr(coremltools.models, "MLModel", lambda *_, **__: stand_in)
        monkeypatch.setitem(SCRIPT["main"].__globals__, "sys", types.SimpleNamespace(platform="darwin"))
        return SCRIPT["main"]([str(path), "--units", "ALL"]), capsys.readouterr().out

    return compare


def scaled(factor):
    return lambda inputs: {"output": (factor * torch.from_numpy(*inputs.values())).numpy()}


def test_it_tells_agreement_from_a_difference_and_a_refusal(compare):
    status, printed = compare(scaled(2))
    assert (status, printed.count("passed   ALL"), "smallest" in printed) == (0, 2, True)
    status, printed = compare(scaled(2.2))
    assert (status, printed.count("FAILED   ALL"), "error 0.1 in" in printed) == (3, 2, True)
    assert compare(scaled(np.nan))[0] == 3

    def refuse(_):
        raise RuntimeError("no plan")

    assert "Core ML refuses it: no plan" in compare(refuse)[1]


def test_it_prints_the_plan_beside_the_prediction(compare, monkeypatch):
    def op(name, device):
        unit = device and type(f"ML{device}ComputeDevice", (), {})()
        return Bag(operator_name=name, blocks=[], usage=unit and Bag(preferred_compute_device=unit))

    block = Bag(operations=[op("const", None), op("cast", "CPU"), op("mul", "NeuralEngine"), op("cast", "CPU")])
    plan = Bag(
        model_structure=Bag(program=Bag(functions={"main": Bag(block=block)})),
        get_compute_device_usage_for_mlprogram_operation=lambda op: op.usage,
        get_estimated_cost_for_mlprogram_operation=lambda op: Bag(weight=0.8 if op.operator_name == "mul" else 0.1),
    )
    monkeypatch.setattr(MLComputePlan, "load_from_path", lambda *_: plan)
    printed = compare(scaled(2))[1]
    for words in (
        " ms\n",
        "Neural Engine, predicted: ",
        "80.0% of the cost, in 1 stretches",
        "CPU              2  cast",
    ):
        assert words in printed


def test_it_feeds_and_compares_images(compare):
    def same_picture(inputs):
        return {"output": Image.fromarray(np.asarray(inputs["photo"])).convert("RGBA")}

    images = {"inputs": [transom.ImageType("photo", scale=0.5)], "outputs": [transom.ImageType()]}
    assert compare(same_picture, **images)[0] == 0
