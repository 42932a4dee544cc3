import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, randn

import transom as ct
from support import EXAMPLE, assert_close, export, load_in_coremltools, mil_ops, onnxruntime_runner, run_torch


@pytest.fixture(scope="module")
def program():
    return export(lambda x, n: x.exp() + n, randn(2, 3), torch.arange(3), ranges=[{0: (1, 64)}])


@pytest.fixture(scope="module")
def inpainters():
    converted = [ct.convert(EXAMPLE, convert_to=to, compute_precision="float32") for to in ("mlprogram", "onnx")]
    return torch.export.load(EXAMPLE).module(), converted


def test_inputs_rename_reshape_and_retype(program, tmp_path):
    batch = ct.RangeDim(2, 32, default=5, symbol="batch")
    inputs = [ct.TensorType(name="x", shape=(batch, 3)), ct.TensorType(name="offset", dtype=np.int32)]
    model = ct.convert(program, inputs=inputs, convert_to="onnx")
    model.save(str(tmp_path / "m.onnx"))

    assert model.input_names == ["x", "offset"]
    assert {check.sizes for check in model.report.checks} == {"batch = 5", "batch = 2", "batch = 3", "batch = 32"}
    written = onnx.load(tmp_path / "m.onnx")
    assert written.opset_import[0].version == 18
    assert [port.type.tensor_type.shape.dim[0].dim_param for port in written.graph.output] == ["batch"]
    assert written.graph.input[1].type.tensor_type.elem_type == onnx.TensorProto.INT32


def test_a_flexible_size_can_be_fixed(program, tmp_path):
    ct.convert(program, inputs=[ct.TensorType(shape=(7, 3))]).save(tmp_path / "m.mlpackage")
    description = load_in_coremltools(tmp_path / "m.mlpackage")[0].description
    assert list(description.output[0].type.multiArrayType.shape) == [7, 3]


def test_derived_sizes_keep_their_form():
    half = torch.export.Dim("half", min=2, max=16)
    exported = torch.export.export(nn.GLU(), (randn(8),), dynamic_shapes=({0: 2 * half},))
    for inputs in (None, [ct.TensorType(shape=[ct.RangeDim(4, 20)])]):
        model = ct.convert(exported, inputs=inputs)
        assert next(iter(model.predict({"input": np.ones(12)}).values())).shape == (6,)
        with pytest.raises(ct.Error, match=r"form 2\*|must be even"):
            model.predict({"input": np.ones(11)})


def test_a_size_that_python_branched_on_stays_a_guard():
    model = ct.convert(
        export(lambda x: x + 1 if len(x.shape) and x.shape[0] % 3 else x, randn(4), ranges=[{0: (2, 9)}])
    )
    with pytest.raises(ct.Error, match="must not be a multiple of 3"):
        model.predict({model.input_names[0]: np.ones(6)})


def test_results_in_containers_that_pytorch_cannot_save():
    assert len(ct.convert(export(lambda x: x.min(0), randn(3, 2))).output_names) == 2


@pytest.mark.parametrize("target", [target for target in ct.target if target >= ct.target.iOS15])
def test_every_deployment_target(target, tmp_path):
    model = ct.convert(EXAMPLE, minimum_deployment_target=target)
    model.save(tmp_path / "m.mlpackage")
    assert load_in_coremltools(tmp_path / "m.mlpackage")[0].specificationVersion == target
    assert not model.report.chose_oldest_target


@pytest.mark.parametrize(("opset", "precision"), [(19, None), (20, ct.precision.FLOAT16), (23, None)])
def test_later_opsets_and_half_precision_onnx(opset, precision, tmp_path):
    layers = nn.Sequential(nn.Conv1d(2, 4, 3, padding=1, padding_mode="circular"), nn.GELU())
    x = randn(1, 2, 9)
    ct.convert(export(layers, x), convert_to="onnx", opset=opset, compute_precision=precision).save(tmp_path / "m.onnx")
    assert_close(
        onnxruntime_runner(tmp_path / "m.onnx")([x.numpy()]), run_torch(layers, [x]), 5e-3 if precision else 2e-5
    )


def test_half_precision_is_the_default_for_core_ml(tmp_path):
    ct.convert(EXAMPLE).save(tmp_path / "m.mlpackage")
    types = {(op.op_type, op.outputs[0].dtype.__name__) for op in mil_ops(tmp_path / "m.mlpackage")}
    assert types >= {("conv", "fp16"), ("matmul", "fp16"), ("cos", "fp32")}
    assert not types & {("conv", "fp32"), ("cos", "fp16")}


@settings(max_examples=15)
@given(height=st.integers(16, 70), width=st.integers(16, 70))
def test_one_file_serves_every_size(inpainters, height, width):
    source, converted = inpainters
    image, mask = torch.rand(1, 3, height, width), torch.rand(1, 1, height, width)
    for model in converted:
        assert_close(list(model.predict({"image": image, "mask": mask}).values()), run_torch(source, [image, mask]))


def test_predict_from_several_threads(inpainters):
    feed = {"image": np.full((1, 3, 64, 64), 0.25), "mask": np.eye(64)[None, None]}
    with ThreadPoolExecutor(4) as pool:
        results = [next(iter(result.values())) for result in pool.map(inpainters[1][0].predict, [feed] * 8)]
    assert all(np.array_equal(result, results[0]) for result in results)


def test_example_inputs_by_position_or_name(program):
    for examples in ((randn(9, 3), np.arange(3)), {"inputs_0": randn(9, 3)}):
        first = ct.convert(program, example_inputs=examples).report.checks[0]
        assert (first.kind, first.sizes, first.outcome) == ("given", "inputs_0_dim0 = 9", "passed")


def test_load_and_save_any_format(tmp_path):
    source = ct.load(EXAMPLE)
    assert (source.input_names, source.report) == (["image", "mask"], None)
    source.save(tmp_path / "m.onnx")
    ct.load(tmp_path / "m.onnx").save(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").rename(tmp_path / "no extension é")
    assert ct.load(tmp_path / "no extension é").output_names == source.output_names


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"convert_to": "tflite"}, "convert_to must be"),
        ({"source": "tensorflow"}, "source must be"),
        ({"opset": 18}, "only applies to ONNX"),
        ({"compute_precision": "int8"}, "compute_precision must be"),
        ({"minimum_deployment_target": 3}, "iOS13 or later"),
        ({"inputs": [(2, 3)]}, "list of TensorType"),
        ({"inputs": [ct.TensorType(shape=(2, ct.RangeDim(1, 5)))]}, "export the model again"),
        ({"example_inputs": {"x": [1.0, 2.0]}}, "no tensor"),
        ({"example_inputs": {"nope": np.ones(1)}}, 'no input "nope"'),
        ({"example_inputs": (randn(2, 3),), "verify": False}, "only used by verification"),
    ],
)
def test_an_argument_that_cannot_be_honoured_raises(program, options, complaint):
    with pytest.raises(ct.Error, match=complaint):
        ct.convert(program, **options)


def test_bad_feeds_raise(program):
    model = ct.convert(program)
    feeds = {"takes a dict": [1], "array of numbers": {"inputs_0": "x"}, "is missing": {"inputs_0": np.ones((2, 3))}}
    for complaint, feed in feeds.items():
        with pytest.raises(ct.Error, match=complaint):
            model.predict(feed)


def test_files_convert_without_pytorch():
    code = f"import sys, transom; transom.convert({str(EXAMPLE)!r}); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
