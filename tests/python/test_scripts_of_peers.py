"""Calls that scripts for coremltools and torch.onnx make."""

import io

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import transom
from support import Function, assert_close, mil_ops, onnxruntime_runner, run_torch, to_numpy


def exported(model, arguments, folder, **options):
    transom.onnx.export(
        model if isinstance(model, nn.Module) else Function(model), arguments, folder / "m.onnx", **options
    )
    return onnxruntime_runner(folder / "m.onnx")


@pytest.mark.parametrize("kind", [ValueError, RuntimeError])
def test_errors_are_what_scripts_catch(kind):
    with pytest.raises(kind):
        transom.convert(nn.ReLU())


def test_the_metadata_names_the_dialect_of_the_source():
    traced = torch.jit.trace(nn.ReLU(), torch.randn(3))
    model = transom.convert(traced, metadata={"owner": "us"})
    assert dict(model.user_defined_metadata) == {
        "com.github.apple.coremltools.source_dialect": "TorchScript",
        "owner": "us",
    }


def test_settings_of_apples_compiler_change_nothing(tmp_path):
    pipeline = transom.PassPipeline.DEFAULT
    pipeline.remove_passes({"common::fuse_conv_batchnorm"})
    pipeline.set_options("common::const_elimination", {"skip_const_by_size": "1e6"})
    layer, x = nn.Linear(3, 2).eval(), torch.ones(1, 3)
    plain, tuned = (transom.convert(layer, example_inputs=x, pass_pipeline=given) for given in (None, pipeline))
    assert plain.get_spec() == tuned.get_spec()
    tuned.save(path := tmp_path / "m.mlpackage")
    hints = {"reshapeFrequency": transom.ReshapeFrequency.Infrequent}
    assert transom.models.MLModel(path, optimization_hints=hints).optimization_hints == hints


def test_a_selector_sees_the_scopes_of_an_op(tmp_path):
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Function(torch.tanh)

        def forward(self, x):
            return self.inner(x).tanh()

    source = transom.converters.mil.mil.scope.ScopeSource.TORCHSCRIPT_MODULE_TYPE
    precision = transom.transform.FP16ComputePrecision(lambda op: op.scopes[source] != ["tanh"])
    traced = torch.jit.trace(Outer().eval(), x := torch.ones(2))
    transom.convert(traced, example_inputs=x, compute_precision=precision).save(path := tmp_path / "m.mlpackage")
    assert [op.outputs[0].dtype.__name__ for op in mil_ops(path) if op.op_type == "tanh"] == ["fp16", "fp32"]


def test_floats_for_a_trace_that_was_made_with_integers():
    traced = torch.jit.trace(Function(lambda x: x + 2), torch.tensor([1, 2]))
    model = transom.convert(traced, inputs=[transom.TensorType("x", (2,), np.float32)], outputs=["y"])
    assert model.predict({"x": [0.5, 1.25]})["y"].tolist() == [2.5, 3.25]


def test_floats_that_stand_for_indices_are_still_cast():
    table = nn.Embedding(5, 2).eval()
    model = transom.convert(
        torch.jit.trace(table, torch.tensor([1, 2])), inputs=[transom.TensorType("x", (2,), np.float32)]
    )
    assert_close(list(model.predict({"x": [4.0, 0.0]}).values()), run_torch(table, [torch.tensor([4, 0])]), 1e-3)


def test_an_unbounded_size_gets_a_bound_in_an_ml_program():
    with pytest.warns(transom.ConversionWarning, match="1024"):
        model = transom.convert(nn.ReLU().eval(), inputs=[transom.TensorType("x", (transom.RangeDim(), 3))])
    assert model.get_spec().description.input[0].type.multiArrayType.shapeRange.sizeRanges[0].upperBound == 1024


def test_opset_11(tmp_path):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

        def forward(self, x):
            y = self.layer(x)
            steps = torch.arange(x.shape[1]).clamp(max=2)
            return F.interpolate(y[None], scale_factor=2.0), y.argmax(1), (y >= 0).any(2), y[:, steps].cumsum(1).tril()

    model, x = Mixed().eval(), torch.randn(2, 7, 8)
    options = {"opset_version": 11, "training": False, "input_names": ["x", "weight"], "dynamic_axes": {"x": [1]}}
    run = exported(model, (torch.randn(2, 5, 8),), tmp_path, **options)
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == 11
    assert_close(run(to_numpy([x])), run_torch(model, [x]), 1e-4)


def test_pytorchs_defaults_are_taken_and_other_settings_refused():
    usual = {"operator_export_type": torch.onnx.OperatorExportTypes.ONNX, "report": False, "custom_opsets": None}
    assert transom.onnx.export(nn.ReLU(), (torch.ones(2),), io.BytesIO(), **usual).input_names == ["input"]
    with pytest.raises(transom.Error, match="custom_opsets"):
        transom.onnx.export(nn.ReLU(), (torch.ones(2),), custom_opsets={"mine": 1})


def test_an_empty_cache_as_the_example(tmp_path):
    options = {"input_names": ["past"], "dynamic_axes": {"past": [0]}}
    run = exported(lambda past, new: torch.cat([past, new]), (torch.ones(0, 2), torch.ones(1, 2)), tmp_path, **options)
    assert [len(run([np.ones((n, 2), np.float32), np.ones((1, 2), np.float32)])[0]) for n in (0, 3)] == [1, 4]


def test_a_squeezed_size_of_the_example_is_held(tmp_path):
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 1]}}
    with pytest.warns(transom.ConversionWarning, match="fixed at 1"):
        run = exported(lambda x: x.squeeze(1) + 1, (torch.ones(3, 1),), tmp_path, **options)
    assert run([np.ones((5, 1), np.float32)])[0].shape == (5,)


def test_a_squeeze_that_would_fail_at_one_is_refused(tmp_path):
    with pytest.raises(transom.Error, match=r"squeeze at .*lower bound of 2"):
        exported(lambda x: x.squeeze(0) + 1, (torch.ones(3, 2),), tmp_path, input_names=["x"], dynamic_axes={"x": [0]})


def test_an_output_name_that_the_model_would_use_itself():
    model = transom.onnx.export(Function(lambda x: (x + 1, x + 2)), (torch.ones(2),), output_names=["output_1"])
    assert model.predict({model.input_names[0]: [0, 0]})["output_1"].tolist() == [1, 1]


def test_a_model_for_the_lite_interpreter(tmp_path):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval(), torch.randn(1, 3, 6, 6)
    torch.jit.script(model)._save_for_lite_interpreter(str(path := tmp_path / "m.ptl"))
    converted = transom.convert(path, example_inputs=x, convert_to="onnx")
    assert_close(list(converted.predict({converted.input_names[0]: x}).values()), run_torch(model, [x]))


def test_positions_in_a_batch_of_one_are_verified():
    """The first of them is always zero, and only their number varies."""
    x = (torch.arange(90.0) % 3).reshape(1, 9, 10)
    model = transom.convert(torch.export.export(Function(torch.where), (x,)))
    assert [len(axis) for axis in model.predict({model.input_names[0]: x.numpy()}).values()] == [60] * 3
