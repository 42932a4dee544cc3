"""A guard that remains narrows a declared range, or makes the file fail in any runtime."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import transom
from support import Function, assert_close, load_in_coremltools, mil_ops, onnxruntime_runner, run_torch, transom_runner

CHECK = "fails_unless_the_guards_hold"


def lengths(lowest, highest):
    return [transom.TensorType(shape=(2, transom.RangeDim(lowest, highest, default=8, symbol="T")))]


def exported(function, length=8):
    return torch.export.export(Function(function), (randn(2, length),), dynamic_shapes=(({1: torch.export.Dim.AUTO},),))


def in_onnx(source, path, **options):
    transom.convert(source, convert_to="onnx", **options).save(path / "model.onnx")
    return path / "model.onnx"


def has_check(path):
    return any(CHECK in node.output for node in onnx.load(path).graph.node)


def multiples_of_four(x: torch.Tensor):
    assert x.shape[1] % 4 == 0
    return x * 2, x > 0


def short_ones(x: torch.Tensor):
    assert x.shape[1] <= 12
    return x * 2


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: x * 2 if x.shape[1] <= 12 else x, 12, 13),
        (lambda x: x * 2 if x.shape[1] != 12 else x, 13, 12),
        (lambda x: x * 2 if x.shape[1] * 0.3 < 3.5 else x, 11, 12),
        (lambda x: x * 2 if int(x.shape[1] / 3) == 2 else x, 6, 9),
        (lambda x: x.reshape(-1, 4) if x.shape[1] % 4 == 0 else x, 12, 6),
    ],
    ids=["bound", "unequal", "float", "quotient", "reshape"],
)
def test_a_saved_program_fails_in_onnx_runtime_outside_its_guard(tmp_path, function, good, bad):
    run, x = onnxruntime_runner(in_onnx(exported(function), tmp_path)), randn(2, good)
    assert_close(run([x.numpy()]), run_torch(function, [x]))
    with pytest.raises(Exception, match="Reshape"):
        run([np.ones((2, bad), np.float32)])


@pytest.mark.parametrize(("target", "name"), [("mlprogram", "m.mlpackage"), ("neuralnetwork", "m.mlmodel")])
def test_core_ml_fails_by_its_ops(tmp_path, target, name):
    """Without the record of sizes, Transom's runtime knows no more of the guard than Core ML does."""
    model = transom.convert(torch.jit.script(multiples_of_four), inputs=lengths(4, 32), convert_to=target)
    del model.user_defined_metadata["transom.sizes"]
    model.save(tmp_path / name)
    if target == "mlprogram":
        load_in_coremltools(tmp_path / name)
    run, x = transom_runner(tmp_path / name), randn(2, 12)
    assert_close(run([x.numpy()]), run_torch(multiples_of_four, [x]), 1e-2)
    with pytest.raises(transom.Error):
        run([np.ones((2, 10), np.float32)])


def test_a_bound_becomes_the_declared_range(tmp_path):
    model = transom.convert(torch.jit.script(short_ones), inputs=lengths(1, 32))
    model.save(path := tmp_path / "m.mlpackage")
    assert model.get_spec().description.input[0].type.multiArrayType.shapeRange.sizeRanges[1].upperBound == 12
    assert any("T in 1..12" in warning for warning in model.report.warnings)
    assert {op.op_type for op in mil_ops(path)} <= {"mul", "cast"}


def test_enumerated_shapes_need_a_check_only_in_onnx(tmp_path):
    script = torch.jit.script(multiples_of_four)
    inputs = [transom.TensorType(shape=transom.EnumeratedShapes([(2, 4), (2, 16)]))]
    transom.convert(script, inputs=inputs).save(path := tmp_path / "m.mlpackage")
    assert "shape" not in {op.op_type for op in mil_ops(path)}
    assert has_check(in_onnx(script, tmp_path, inputs=inputs))


@pytest.mark.parametrize(
    "function", [lambda x: x.unflatten(1, (-1, 4)).sum(1), lambda x: F.conv1d(x, torch.ones(1, 2, 5)), torch.relu]
)
def test_no_check_is_written_where_an_op_would_fail(tmp_path, function):
    assert not has_check(in_onnx(Function(function).eval(), tmp_path, inputs=lengths(1, 32)))


def test_onnx_checks_a_range_beyond_which_the_module_takes_another_path(tmp_path):
    module = Function(lambda x: x * 2 if x.shape[1] < 40 else x).eval()
    with pytest.raises(Exception, match="Reshape"):
        onnxruntime_runner(in_onnx(module, tmp_path, inputs=lengths(1, 32)))([np.ones((2, 40), np.float32)])


def checks_a_number(x):
    torch._check(x.max().long().item() < 50)
    return x + 1


def checks_a_tensor(x):
    torch._assert_async(x.max() < 50)
    return x + 1


@pytest.mark.parametrize("function", [checks_a_number, checks_a_tensor])
def test_an_assertion_on_values_is_kept(tmp_path, function):
    path, x = in_onnx(exported(function), tmp_path, verify=False), randn(2, 5).numpy()
    for run in (onnxruntime_runner(path), transom_runner(path)):
        assert_close(run([x]), [x + 1])
        with pytest.raises(Exception, match="Reshape"):
            run([x + 99])


def test_a_slice_of_one_element_broadcasts_when_the_axis_may_be_empty(tmp_path):
    def function(x):
        kept = x[x > 0]
        return kept - kept[:1]

    run = onnxruntime_runner(in_onnx(torch.jit.script(function), tmp_path, inputs=lengths(1, 32)))
    for x in (randn(2, 8), -torch.ones(2, 8)):
        assert_close(run([x.numpy()]), [function(x).numpy()])


def frozen_size_warnings(function, path):
    torch.jit.trace(Function(function).eval(), randn(2, 19)).save(path / "m.pt")
    report = transom.convert(path / "m.pt", inputs=lengths(2, 19), convert_to="onnx").report
    return [warning for warning in report.warnings if "traced with" in warning]


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: x / float(x.shape[1]), "a number in aten.div"),
        (lambda x: x.sum() * torch.ones(x.shape[0], int(x.shape[1])), "a size in aten.ones"),
        (lambda x: x.sum() * torch.tensor(np.ones(int(x.shape[1]), np.float32)), "an axis of a constant tensor"),
    ],
)
def test_a_widened_trace_names_the_constants_that_equal_its_size(tmp_path, function, kind):
    (warning,) = frozen_size_warnings(function, tmp_path)
    assert "T = 19" in warning
    assert kind in warning
    assert "test_guards.py" in warning


def test_a_widened_trace_without_such_constants_gets_no_warning(tmp_path):
    assert frozen_size_warnings(lambda x: x.reshape(x.shape[1], 2).sum(1) / x.shape[1] * 18, tmp_path) == []
    layers = nn.Sequential(nn.Conv2d(3, 4, 2, 2, 2), nn.MaxPool2d(2), nn.Flatten(2), nn.Softmax(2)).eval()
    torch.jit.trace(layers, randn(2, 3, 8, 8)).save(tmp_path / "m.pt")
    inputs = [transom.TensorType(shape=(transom.RangeDim(1, 4), 3, 8, 8))]
    assert not transom.convert(tmp_path / "m.pt", inputs=inputs).report.warnings
