"""Each op, in each dtype and at each opset, must run in ONNX Runtime at its default settings and match PyTorch.

Verification cannot see that runtime's missing kernels, its fusions or its bugs. This is where they show.
"""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

import transom

# Each is the first in which an op that is written came, or gained a type or an attribute.
OPSETS = (12, 13, 14, 16, 17, 18, 19, 20, 21, 22, 23, 26)
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
TOLERANCES = {torch.float32: 2e-5, torch.float64: 2e-5, torch.float16: 8e-3, torch.bfloat16: 4e-2}
# Long enough for a kernel's vector loop and its remainder.
SHAPE = (3, 4, 6, 19)


def other(x):
    return x.flip(-1)


def nonzero(x):
    return torch.where(x == 0, torch.ones_like(x), x)


def places(x):
    return (torch.arange(x.shape[-1]) * 7 % 5).expand(x.shape)


def filters(x, *shape):
    return (torch.arange(np.prod(shape)).reshape(shape) % 5 - 2).to(x.dtype)


def grid(x):
    """In quarters, so that PyTorch's own rounding of the coordinates does not count."""
    return (torch.arange(30) % 11 / 4 - 1.25).reshape(1, 3, 5, 2).to(x.dtype).expand(x.shape[0], -1, -1, -1)


UNARY = "neg abs sign floor ceil round trunc exp expm1 sin cos tan atan sinh cosh tanh asinh erf relu sigmoid isnan"
ACTIVATIONS = "gelu silu softplus logsigmoid leaky_relu elu hardsigmoid hardswish mish relu6 softsign"
REDUCTIONS = "sum mean amax amin argmax argmin cumsum softmax log_softmax logsumexp any all"
BINARY = "add sub mul minimum maximum eq lt le atan2 bitwise_and bitwise_or bitwise_xor logical_and"
OPS = {name: getattr(torch, name) for name in UNARY.split()}
OPS |= {name: getattr(F, name) for name in ACTIVATIONS.split()}
OPS |= {name: lambda x, name=name: getattr(torch, name)(x, other(x)) for name in BINARY.split()}
OPS |= {
    name: lambda x, name=name: getattr(torch, name)(x.abs() + 1) for name in ("sqrt", "rsqrt", "log", "log1p", "acosh")
}
OPS |= {name: lambda x, name=name: getattr(torch, name)(x / 4) for name in ("asin", "acos", "atanh")}
for axis in (1, -1):
    OPS |= {
        f"{name} on axis {axis}": lambda x, name=name, axis=axis: getattr(torch, name)(x, axis)
        for name in REDUCTIONS.split()
    }
OPS |= {
    "saturated activations": lambda x: torch.cat([f(x * 60) for f in (F.logsigmoid, F.softplus, F.gelu, torch.tanh)]),
    "divide": lambda x: x / nonzero(other(x)),
    "floor divide": lambda x: torch.div(x, 3, rounding_mode="floor"),
    "truncating divide": lambda x: torch.div(x, 3, rounding_mode="trunc"),
    "remainder": lambda x: x % 7,
    "fmod": lambda x: torch.fmod(x, 7),
    "power": lambda x: (x % 4) ** 3,
    "clamp": lambda x: x.clamp(1, 2),
    "clamp from below": lambda x: x.clamp(min=1),
    "where": lambda x: torch.where(places(x) > 1, x, other(x)),
    "product": lambda x: (x % 3).prod(1),
    "maximum of all": lambda x: x.amax((1, 2, 3)),
    "sort": lambda x: x.sort(-1).values,
    "top k": lambda x: x.topk(3, 1).values,
    "transpose": lambda x: x.transpose(1, 3),
    "expand": lambda x: x[:, :1].expand(-1, 3, -1, -1),
    "slice": lambda x: x[:, 1:, :, ::3],
    "concatenate": lambda x: torch.cat([x, other(x)], 2),
    "gather": lambda x: x.gather(-1, places(x)),
    "index": lambda x: x[:, torch.tensor([3, 0, 3])],
    "mask": lambda x: x[places(x) > 1],
    "nonzero": lambda x: x.nonzero(),
    "scatter": lambda x: x.scatter(-1, torch.arange(5).expand(*x.shape[:3], 5), other(x)[..., :5]),
    "scatter a sum": lambda x: x.scatter_add(-1, places(x), x),
    "scatter a maximum": lambda x: x.scatter_reduce(-1, places(x), x, "amax"),
    "matrix product": lambda x: x @ filters(x, 19, 5),
    "product of two": lambda x: (x % 5) @ (x % 3).transpose(2, 3),
    "linear": lambda x: F.linear(x.flatten(0, 2), filters(x, 5, 19), filters(x, 5)),
    "convolution": lambda x: F.conv2d(x, filters(x, 6, 2, 3, 3), filters(x, 6), padding=1, groups=2),
    "padded convolution": lambda x: F.conv2d(F.pad(x, (2, 1, 0, 3)), filters(x, 2, 4, 3, 3)),
    "transposed convolution": lambda x: F.conv_transpose2d(x, filters(x, 4, 2, 3, 3), stride=2, output_padding=1),
    "batch norm": lambda x: F.batch_norm(x, filters(x, 4), filters(x, 4) + 3),
    "layer norm": lambda x: F.layer_norm(x, (19,), filters(x, 19), filters(x, 19)),
    "instance norm": F.instance_norm,
    "group norm": lambda x: F.group_norm(x, 2),
    "attention": lambda x: F.scaled_dot_product_attention(x, other(x), x, is_causal=True),
    "nearest upsampling": lambda x: F.interpolate(x, scale_factor=2.0),
    "linear resizing": lambda x: F.interpolate(x, (5, 8), mode="bilinear"),
    "grid sample": lambda x: F.grid_sample(x, grid(x), align_corners=False),
    "pixel shuffle": lambda x: F.pixel_shuffle(x, 2),
    "Fourier transform": lambda x: torch.view_as_real(torch.fft.rfft(x)),
    "mean of images": lambda x: x.mean((2, 3)),
}
OPS |= {
    f"{mode} padding": lambda x, mode=mode: F.pad(x, (1, 2, 2, 0), mode)
    for mode in ("constant", "reflect", "replicate", "circular")
}
for pool in (F.max_pool2d, F.avg_pool2d):
    OPS |= {
        pool.__name__: lambda x, pool=pool: pool(x, 3, 2, 1),
        f"{pool.__name__} after padding": lambda x, pool=pool: pool(F.pad(x, (0, 1, 0, 1)), 2, 1),
        f"{pool.__name__} after wide padding": lambda x, pool=pool: pool(F.pad(x, (3, 3, 3, 3)), 2),
    }


def values(dtype, rows):
    random = torch.Generator().manual_seed(rows)
    shape = (rows, *SHAPE[1:])
    if dtype in FLOATS:
        # These are exact in every float type, and no two in a line are equal.
        numbers = (torch.randperm(int(np.prod(shape[1:])), generator=random) - 228).reshape(shape[1:]) / 64
        return numbers.expand(shape).to(dtype).to(torch.float32 if dtype == torch.bfloat16 else dtype)
    if dtype == torch.bool:
        return torch.rand(shape, generator=random) < 0.7
    most = 2**34 if dtype == torch.int64 else min(torch.iinfo(dtype).max, 2**20)
    return torch.randint(-most if dtype.is_signed else 0, most, shape, generator=random).to(dtype)


class Case(torch.nn.Module):
    """NumPy has no bfloat16, so that crosses the interface as float32."""

    def __init__(self, op, dtype):
        super().__init__()
        self.op, self.dtype = op, dtype

    def forward(self, x):
        y = self.op(x.to(self.dtype))
        return y.float() if y.dtype == torch.bfloat16 else y


def expected_results(case):
    """For some rows, and for none where PyTorch takes that."""
    results = []
    for rows in (SHAPE[0], 0):
        try:
            results.append((values(case.dtype, rows).numpy(), case(values(case.dtype, rows)).numpy()))
        except (RuntimeError, ValueError, IndexError):
            break
    return results


def faults(path, results, tolerance):
    try:
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        for x, expected in results:
            (got,) = session.run(None, {session.get_inputs()[0].name: x})
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind != "f":
                np.testing.assert_array_equal(got, expected)
                continue
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0).astype(float)
            np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=0, atol=tolerance * largest)
    except Exception as error:
        return [" ".join(str(error).split())[:300]]
    return []


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool], ids=str)
@pytest.mark.parametrize("name", OPS)
def test_onnx_runtime_matches_pytorch(name, dtype, tmp_path):
    case = Case(OPS[name], dtype)
    results = expected_results(case)
    if not results:
        pytest.skip("PyTorch does not have it")
    if dtype not in FLOATS and results[0][1].dtype.kind == "f" and name != "divide":
        pytest.skip("PyTorch computes it in float32, which has its own case")
    if dtype not in FLOATS and re.search("convolution|pool|resizing", name):
        pytest.skip("Transom refuses it for integers")
    torch.jit.trace(case, values(dtype, SHAPE[0]), check_trace=False).save(source := tmp_path / "case.pt")
    rows = transom.RangeDim(0 if len(results) > 1 else 1, 8, default=SHAPE[0])
    inputs = [transom.TensorType(shape=(rows, *SHAPE[1:]), dtype=results[0][0].dtype)]

    found = {}
    settings = [{"opset": opset} for opset in OPSETS if opset > 12 or dtype != torch.bfloat16]
    if dtype == torch.float32:
        settings += [{"opset": opset, "compute_precision": transom.precision.FLOAT16} for opset in (13, 18, 22)]
    for setting in settings:
        transom.convert(source, inputs=inputs, convert_to="onnx", verify=False, **setting).save(tmp_path / "m.onnx")
        tolerance = TOLERANCES.get(torch.float16 if len(setting) > 1 else dtype, TOLERANCES[torch.float32])
        for fault in faults(str(tmp_path / "m.onnx"), results, tolerance):
            found.setdefault(fault, []).append(setting)
    assert not found
