"""The operator cases that come with the onnx package. Each must give the expected values, or be refused."""

import re

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import transom

# Here the expected values are not those of ONNX Runtime and PyTorch, which agree with each other and which exported
# models rely on. test_onnx_ops.py has these against ONNX Runtime.
DISPUTED = re.compile(r"resize_downsample_scales_(linear|cubic)_align_corners|maxunpool_export_with_output_shape")
# These expect the numbers of NumPy's generator. test_draws.py has their distributions.
RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)")
REFUSALS = re.compile(
    r"strings are|floats of 8 bits|-bit integers are only|less than 8 bits|got a sequence"
    r"|these ops are not supported|bits of a computed float|model has opset|one branch gives"
    r"|loop of unknown length|MelWeightMatrix: input 0 must be a constant"
)


def as_tensors(values):
    return [v if isinstance(v, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(v)) for v in values]


def with_constant_operands(model, inputs):
    """Makes the scalars and vectors after the first input constants, as exporters do. Returns the other inputs."""
    feed = {}
    for position, (entry, tensor) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if position > 0 and len(tensor.dims) < 2:
            model.graph.initializer.append(tensor)
            model.graph.initializer[-1].name = entry.name
        else:
            feed[entry.name] = tensor
    return feed


def as_array(tensor):
    array = onnx.numpy_helper.to_array(tensor)
    return array.astype(np.float32) if tensor.data_type == onnx.TensorProto.BFLOAT16 else array


def test_every_case_is_right_or_refused(tmp_path):
    passed = 0
    with np.errstate(all="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        model, (inputs, expected) = case.model, case.data_sets[0]
        if DISPUTED.search(case.name) or RANDOM.search(case.name):
            continue
        if any(not entry.type.HasField("tensor_type") for entry in model.graph.input):
            continue
        feed = with_constant_operands(model, as_tensors(inputs))
        onnx.save(model, path := tmp_path / f"{case.name}.onnx")
        try:
            loaded = transom.load(path)
        except transom.Error as error:
            assert REFUSALS.search(str(error)), str(error)
            continue
        outputs = loaded.predict({name: as_array(tensor) for name, tensor in feed.items()})
        for got, tensor in zip(outputs.values(), as_tensors(expected), strict=True):
            want = as_array(tensor)
            assert (got.dtype, got.shape) == (want.dtype, want.shape), case.name
            precision = 2e-3 if want.dtype == np.float16 else 1e-5 if want.dtype.kind == "f" else 0
            slack = precision * np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
            np.testing.assert_allclose(got, want, rtol=100 * min(precision, 1e-5), atol=slack, err_msg=case.name)
        passed += 1
    assert passed >= 1486
