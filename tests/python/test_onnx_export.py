"""`transom.onnx.export`."""

import io

import onnx
import pytest
import torch
from torch.export import Dim

import transom
from support import Function, assert_close, onnxruntime_runner, run_torch, to_numpy, transom_runner


class Whitening(torch.nn.Module):
    """Decorrelates the two parts of complex numbers, unpacking a stored covariance as complex batch norms do."""

    def __init__(self):
        super().__init__()
        self.register_buffer("covariance", torch.tensor([[[2.0], [0.5]], [[0.5], [1.0]]]))
        self.dropout = torch.nn.Dropout()

    def forward(self, x):
        (a, b), (c, d) = self.covariance[0], self.covariance[1]
        root = torch.sqrt(a * d - b * c)
        u, v = self.dropout(x).unbind(-1)
        return torch.stack([u * (d + root) - v * b, v * (a + root) - u * c], -1) / (root * (a + d + 2 * root).sqrt())


class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(2, 3, 5)

    def forward(self, signal, extras, gain=None, negate=False):
        y = (self.conv(signal) + extras["offset"]) * gain
        return -y if negate else y


def interface(path):
    graph = onnx.load(path).graph
    return {
        entry.name: [size.dim_param or size.dim_value for size in entry.type.tensor_type.shape.dim]
        for entry in (*graph.input, *graph.output)
    }


def test_dynamic_axes_hold_at_other_sizes(tmp_path):
    model, path = Whitening(), tmp_path / "file.onnx"
    names = {"input_names": ["in"], "output_names": ["out"], "dynamic_axes": {"in": [0, 2], "out": [0]}}
    transom.onnx.export(model, (torch.randn(1, 1, 64, 2),), path, opset_version=12, **names)
    assert model.training
    assert onnx.load(path).opset_import[0].version == 12
    assert interface(path) == {name: ["in_dim0", 1, "in_dim2", 2] for name in ("in", "out")}
    for x in (torch.randn(3, 1, 7, 2), torch.randn(1, 1, 1, 2)):
        assert_close(onnxruntime_runner(path)(to_numpy([x])), run_torch(model.eval(), [x]))


BATCH = Dim("batch", max=32)


@pytest.mark.parametrize(
    "flexible",
    [
        {"dynamic_axes": {"signal": {0: "batch", 2: "signal dim2"}, "extras_offset": {0: "batch"}}},
        {"dynamic_shapes": {"signal": {0: BATCH, 2: Dim.DYNAMIC}, "extras": {"offset": {0: BATCH}}}},
        {"dynamic_shapes": (("batch", Dim.AUTO, Dim.AUTO), {"offset": ["batch", Dim.STATIC, None]}, None, None)},
    ],
)
def test_keywords_and_nested_arguments(flexible, tmp_path):
    def call(batch, length):
        return (torch.randn(batch, 2, length), {"offset": torch.randn(batch, 3, 1)}), {
            "gain": torch.rand(()),
            "negate": True,
        }

    model, path, (args, kwargs) = Filter(), tmp_path / "filter.onnx", call(2, 9)
    exported = transom.onnx.export(model, args, path, kwargs=kwargs, dynamo=True, **flexible)
    assert exported.report.verified
    assert exported.report.capture == "export"
    assert list(interface(path).values())[:3] == [["batch", 2, "signal_dim2"], ["batch", 3, 1], []]
    (signal, extras), kwargs = call(1, 20)
    outputs = onnxruntime_runner(path)(to_numpy([signal, extras["offset"], kwargs["gain"]]))
    assert_close(outputs, to_numpy([model(signal, extras, **kwargs)]))


def test_captured_models_and_other_destinations(tmp_path):
    model, x = torch.nn.Linear(3, 2), torch.randn(2, 3)
    program = torch.export.export(model, (x,), dynamic_shapes=({0: BATCH},))
    transom.onnx.export(program, f=tmp_path / "model.pb", input_names=["rows"])
    transom.onnx.export(
        torch.jit.trace(model, x), x, file := io.BytesIO(), input_names=["rows"], dynamic_axes={"rows": [0]}
    )
    (tmp_path / "traced.onnx").write_bytes(file.getvalue())
    for name in ("model.pb", "traced.onnx"):
        assert_close(list(transom.load(tmp_path / name).predict({"rows": x[:1]}).values()), run_torch(model, [x[:1]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"export_params": False}, "export_params=False is not supported"),
        ({"custom_opsets": {"a": 1}}, "custom_opsets"),
        ({"training": "yes"}, "TrainingMode"),
        ({"dynamic_axes": {"input": [2]}}, "has no axis 2"),
        ({"dynamic_shapes": {"x": None}}, r"names \['x'\]"),
        ({"dynamic_shapes": (None, None)}, "for 1 arguments"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message, tmp_path):
    with pytest.raises(transom.Error, match=message):
        transom.onnx.export(torch.nn.ReLU(), torch.randn(2, 3), tmp_path / "m.onnx", **options)
    assert not list(tmp_path.iterdir())


def test_a_past_may_be_empty_and_an_empty_batch_is_not_promised(tmp_path):
    def extend(past, x, mask):
        if past.shape[1] == 0:
            x = x + 1
        return torch.cat([past, x], 1) * mask[..., None]

    axes = {"past": {0: "batch", 1: "before"}, "x": {0: "batch", 1: "now"}, "mask": {0: "batch", 1: "total"}}
    examples = torch.rand(2, 5, 4), torch.rand(2, 3, 4), torch.rand(2, 8)
    transom.onnx.export(
        Function(extend), examples, path := tmp_path / "m.onnx", input_names=list(axes), dynamic_axes=axes
    )
    first = torch.rand(2, 0, 4), torch.rand(2, 3, 4), torch.rand(2, 3)
    for run in (onnxruntime_runner(path), transom_runner(path)):
        assert_close(run([x.numpy() for x in first]), [extend(*first).numpy()])
    (record,) = onnx.load(path).metadata_props
    assert "size before: 0.." in record.value and "size batch: 1.." in record.value
