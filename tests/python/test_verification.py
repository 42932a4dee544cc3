"""Wrong files must fail, and right ones must pass."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import transom
from support import Function, check, cli, export, onnxruntime_runner, save


def verify(tmp_path, first, second, x, *options, status, ranges=()):
    """`second` is converted to float16, and compared with `first`."""
    source = save(tmp_path / "a.pt2", first, x, ranges=ranges)
    transom.convert(save(tmp_path / "b.pt2", second, x, ranges=ranges)).save(tmp_path / "b.mlpackage")
    return json.loads(cli("verify", source, tmp_path / "b.mlpackage", "--json", *options, status=status).stdout)


def masked(x):
    return x.masked_fill(torch.arange(10) < 7, -1e9)


def beside_boxes(x):
    return torch.cat([600 * x.sigmoid(), x[:, :1].sigmoid()], 1)


WRONG = {
    "beside masks": (masked, lambda x: masked(1.1 * x)),
    "beside boxes": (beside_boxes, lambda x: beside_boxes(x) * torch.tensor([1] * 10 + [0.7])),
    "one element": (lambda x: x + 5, lambda x: x + 5 + 3 * (torch.arange(400).view(40, 10) == 77)),
    "tiny": (lambda x: 1e-9 * x, lambda x: 2e-9 * x),
    "large values": (lambda x: x + 1, lambda x: x.clamp(max=40) + 1),
    "order": (lambda x: x.topk(3).indices, lambda x: (x + torch.eye(10)[0]).topk(3).indices),
}


@pytest.mark.parametrize(("first", "second"), WRONG.values(), ids=WRONG)
def test_a_wrong_file_fails(first, second, tmp_path):
    x = randn(40, 10)
    assert verify(tmp_path, first, first, x, status=0)["verified"]
    assert not verify(tmp_path, first, second, x, status=3)["verified"]


def test_a_file_that_is_only_wrong_at_large_sizes_fails(tmp_path):
    def cut_short(x):
        return x * (torch.arange(x.shape[0]) < 900)

    report = verify(tmp_path, torch.neg, lambda x: -cut_short(x), randn(8), status=3, ranges=[{0: (2, 1000)}])
    assert ("largest", "failed") in {(entry["kind"], entry["outcome"]) for entry in report["checks"]}


def test_the_tolerance_can_be_set(tmp_path):
    pair, x = (torch.tanh, lambda x: 1.05 * x.tanh()), randn(40, 10)
    verify(tmp_path, *pair, x, status=3)
    assert verify(tmp_path, *pair, x, "--tolerance", "0.1", status=0)["checks"][0]["tolerance"] == 0.1
    assert transom.convert(nn.Linear(10, 10).eval(), example_inputs=x, tolerance=1e-5).report.float16.ops == 0
    for wrong in (0, -1, 1, float("nan"), "small"):
        with pytest.raises(transom.Error, match="tolerance"):
            transom.convert(Function(torch.tanh), example_inputs=x, tolerance=wrong)


def test_a_sample_cannot_change_what_is_fixed():
    model = Function(lambda x, power: x**power).eval()
    with pytest.raises(transom.Error, match=r"a sample passes .*3.*the example passes .*2"):
        transom.convert(model, samples=[(randn(3), 2), (randn(3), 3)])


def test_every_sample_is_checked_and_calibrated_on(tmp_path):
    model, far = nn.Sequential(Function(lambda x: x - 3000), nn.Linear(8, 8)).eval(), 3000 + randn(5, 8)
    inputs = [transom.TensorType(shape=(transom.RangeDim(1, 9), 8))]
    converted = transom.convert(model, inputs=inputs, samples=[randn(2, 8), {"input": far}])
    assert [entry.sizes for entry in converted.report.checks if entry.kind == "given"] == ["size0 = 2", "size0 = 5"]
    np.testing.assert_allclose(converted.predict({"input": far})["output"], model(far).detach(), atol=0.01)
    with pytest.raises(transom.Error, match="samples must be a list"):
        transom.convert(model, samples=far)

    (tmp_path / "samples").mkdir()
    (tmp_path / "samples" / ".DS_Store").write_bytes(b"\0")
    np.save(tmp_path / "samples" / "1.npy", np.zeros((40, 10)))
    np.save(tmp_path / "samples" / "2.npy", np.full((40, 10), 12345.0))
    pair = (torch.tanh, lambda x: torch.where(x == 12345, 0, x.tanh()))
    report = verify(tmp_path, *pair, randn(40, 10), "--samples", tmp_path / "samples", status=3)
    assert [entry["outcome"] for entry in report["checks"] if entry["kind"] == "given"] == ["passed", "failed"]


@pytest.mark.parametrize("target", ["mlprogram", "onnx"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.relu().round().topk(150),
        lambda x: x.masked_fill(x > 0, torch.finfo(torch.float32).min),
        torch.acosh,
        lambda x: (-x).log(),
        lambda x: (x.softmax(1).sum(1) - 1, x + 1),
    ],
)
def test_a_right_file_passes(function, target):
    inputs = [transom.TensorType(shape=(9, 200))]
    assert transom.convert(Function(function), inputs=inputs, convert_to=target).report.verified


def test_near_ties_do_not_cost_a_model_its_half_precision():
    model = nn.Sequential(nn.Linear(256, 512), Function(lambda x: (x.argmax(1), x.topk(5).indices, x > 0))).eval()
    assert transom.convert(model, example_inputs=randn(500, 256)).report.float16.weights == 1


def test_flags_may_stay_the_same_beside_selected_values():
    def best(x):
        scores = x[x.abs() > 0].topk(4).values
        return scores, (scores > -1e9).int()

    assert transom.convert(Function(best), example_inputs=randn(20), convert_to="onnx").report.verified
    with pytest.raises(transom.VerificationError, match="nothing was compared"):
        transom.convert(Function(lambda x: (x + 1, best(x)[1])), example_inputs=randn(20), convert_to="onnx")


def test_a_selection_that_stays_empty_needs_a_sample():
    def select(x):
        return x[(x - 77.7).abs() < 1e-3]

    with pytest.raises(transom.VerificationError, match=r"(?s)nothing was compared.*Give a sample"):
        transom.convert(Function(select), example_inputs=randn(20), convert_to="onnx")
    assert transom.convert(
        Function(select), example_inputs=torch.tensor([1, 77.7, 3]), convert_to="onnx"
    ).report.verified


def test_pytorch_has_to_run_on_the_sample():
    scripted = torch.jit.script(nn.Embedding(5, 2).eval())
    with pytest.raises(transom.Error, match="on your sample, PyTorch does not run"):
        transom.convert(scripted, example_inputs=torch.tensor([1, 7]))


def test_a_loop_that_never_ends_on_other_values_does_not_hang():
    @torch.jit.script
    def double_up(x):
        while bool(x.sum() < 100):
            x = x * 2
        return x

    assert transom.convert(double_up, example_inputs=torch.rand(4) + 1, convert_to="onnx").report.verified


def test_verify_gives_both_models_the_same_picture(tmp_path):
    def write(name, function, layout, labels):
        image = transom.ImageType(shape=(1, 3, 4, 4), color_layout=layout)
        options = {"inputs": [image], "classifier_config": transom.ClassifierConfig(labels)}
        transom.convert(Function(lambda x: function(x.mean((2, 3)))), **options).save(tmp_path / name)
        return tmp_path / name

    rgb, bgr, labels = transom.colorlayout.RGB, transom.colorlayout.BGR, ["red", "green", "blue"]
    first = write("a.mlpackage", torch.clone, rgb, labels)
    cli("verify", first, write("b.mlpackage", torch.fliplr, bgr, labels))
    cli("verify", first, write("c.mlpackage", torch.clone, bgr, labels), status=3)
    other = write("d.mlpackage", torch.clone, rgb, labels[::-1])
    assert 'class 0 is "blue", not "red"' in cli("verify", first, other, status=3).stderr


def test_states_run_for_several_steps_and_keep_their_precision_in_onnx(tmp_path):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total += x
            return self.total * 2

    options = {"example_inputs": randn(2), "states": [transom.StateType(transom.TensorType(shape=(2,)), name="total")]}
    with pytest.warns(transom.ConversionWarning, match="running sum"):
        assert "steps" in {entry.kind for entry in transom.convert(Total().eval(), **options).report.checks}
    transom.convert(Total().eval(), convert_to="onnx", **options).save(tmp_path / "m.onnx")
    assert onnxruntime_runner(tmp_path / "m.onnx")([np.ones(2, "f"), np.full(2, 5000, "f")])[1].tolist() == [5001] * 2


def test_onnx_runtime_keeps_the_digits_that_pytorch_does():
    def model(x):
        return x.sigmoid().clamp(min=1e-20).log(), F.layer_norm(x / 16 + 100, (8,))

    check(model, 8 * randn(5, 8), dialects=("default",), tolerance=2e-4)


def test_onnx_runtime_ranks_unlikely_classes(tmp_path):
    transom.convert(Function(torch.sigmoid).eval(), example_inputs=randn(4), convert_to="onnx").save(
        tmp_path / "m.onnx"
    )
    x = torch.tensor([-60.0, -25, 0, 200])
    np.testing.assert_allclose(onnxruntime_runner(tmp_path / "m.onnx")([x.numpy()])[0], x.sigmoid(), rtol=1e-5)


RIGHT_TRACES = {
    "the tail of a gelu": (lambda x: F.gelu(x / 8 - 6), randn(10, 10)),
    "a factorization": (torch.linalg.cholesky, torch.eye(5)),
    "a factorization that may fail": (lambda x: torch.linalg.cholesky_ex(x)[0], torch.eye(5)),
    "parameters with one name": (lambda *xs: tuple(F.softmin(x, 0) for x in xs), randn(3), randn(4)),
}


@pytest.mark.parametrize("name", RIGHT_TRACES)
def test_a_right_trace_is_verified_without_a_sample(name):
    function, *examples = RIGHT_TRACES[name]
    assert transom.convert(torch.jit.trace(Function(function).eval(), examples), convert_to="onnx").report.verified


@pytest.mark.parametrize("ranges", [(), [{1: (4, 60)}]], ids=["fixed", "flexible"])
def test_invented_lengths_reach_the_end_of_the_sequence(ranges, tmp_path):
    def pooled(gain):
        def model(x, lengths):
            positions = torch.arange(x.shape[1])
            return (torch.where(positions > 2, gain * x, x) * (positions < lengths[:, None])).sum(1)

        program = export(model, randn(3, 20), torch.ones(3, dtype=torch.int64), ranges=ranges)
        torch.export.save(program, tmp_path / f"{gain}.pt2")
        return tmp_path / f"{gain}.pt2"

    checks = json.loads(cli("verify", pooled(1), pooled(2), "--json", status=3).stdout)["checks"]
    assert next(check for check in checks if check["kind"] == "default")["outcome"] == "failed"
