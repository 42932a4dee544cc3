"""A model above 2 GB, where 32-bit sizes and protobuf's limit bite, in every direction that allows it."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch

import transom

WIDTH, LAYERS = 8192, 9


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def test_a_model_above_2_gb(folder):
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))).requires_grad_(False)
    assert sum(weight.nbytes for weight in model.parameters()) > 2**31
    for layer in model:
        layer.weight *= 3**0.5  # So that the first layer matters as much as the last.
    x = torch.randn(1, WIDTH)
    expected = model(x).numpy()
    torch.export.save(torch.export.export(model, (x,)), folder / "m.pt2")
    torch.jit.save(torch.jit.trace(model, x), folder / "m.pt")
    del model

    def convert(source, name):
        options = {"convert_to": "onnx" if name.endswith(".onnx") else "mlprogram"}
        transom.convert(folder / source, compute_precision=transom.precision.FLOAT32, **options).save(folder / name)
        if name.endswith(".onnx"):
            assert (folder / f"{name}.data").stat().st_size > 2**31
            session = onnxruntime.InferenceSession(folder / name)
            (actual,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        else:
            converted = transom.load(folder / name)
            (actual,) = converted.predict({converted.input_names[0]: x}).values()
        print(f"{source} to {name}: error {np.abs(actual - expected).max():.1e}")
        np.testing.assert_allclose(actual, expected, atol=1e-3)

    for source in ("m.pt2", "m.pt", "m.onnx", "m.mlpackage"):
        for name in ("m.onnx", "m.mlpackage"):
            convert(source, name)
    with pytest.raises(transom.Error, match="2 GB or more"):
        transom.convert(folder / "m.pt2", convert_to="neuralnetwork")
