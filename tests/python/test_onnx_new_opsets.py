"""What opsets 28 and 29 add. ONNX Runtime does not run them yet, so PyTorch and NumPy are the judges."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx_support import agree, floats, model_of, run_onnxruntime, saved

import transom
from support import assert_close, onnxruntime_runner, transom_runner

X, Z, WEIGHTS, BIAS = floats(2, 4, 6), floats(2, 4, 6), floats(3, 5, 6), floats(3, 5)
GROUPS, PLACES = np.array([[2, 0], [1, 1], [0, 2], [2, 2]]), np.array([[[0, 0, 5]]])


def mean_scattered(x, z):
    y = x.clone()
    y[0, 0, 0], y[0, 0, 5] = (x[0, 0, 0] + z[0, 0, :2].sum()) / 3, (x[0, 0, 5] + z[0, 0, 2]) / 2
    return y


CASES = {
    "y = Expm1(x)": lambda x, z: x.expm1(),
    "a = Abs(x) y = Log1p(a)": lambda x, z: x.abs().log1p(),
    "y = SwiGLU<alpha = 2.0>(x, z)": lambda x, z: x * torch.sigmoid(2 * x) * z,
    'y = GeGLU<approximate = "tanh">(x, z)': lambda x, z: F.gelu(x, approximate="tanh") * z,
    "y = LogCumSumExp<axis = -1>(x)": lambda x, z: x.logcumsumexp(-1),
    "y = Mod(x, z)": lambda x, z: x % z,
    "w = Gather(weights, zero) y = Gemm<transB = 1>(x, w)": lambda x, z: x @ torch.from_numpy(WEIGHTS[0]).T,
    "y = MeanVarianceNormalization<axes = [1], epsilon = 0.5>(x)": lambda x, z: (
        (x - x.mean(1, True)) / (x.std(1, correction=0, keepdim=True) + 0.5)
    ),
    'a = Unsqueeze(x, first) y = SpaceToDepth<blocksize = 2, mode = "CRD">(a)': lambda x, z: F.pixel_unshuffle(
        x[None], 2
    ),
    "w = HammingWindow(six) y = Mul(x, w)": lambda x, z: x * torch.hamming_window(6),
    "a = Gather(x, zero) y = GroupedMatMul<transB = 1>(a, weights, groups, bias)": lambda x, z: (
        torch.einsum("mk,msnk->msn", x[0], torch.from_numpy(WEIGHTS[GROUPS])) + torch.from_numpy(BIAS[GROUPS])
    ),
    'u = Slice(z, start, stop) y = ScatterElements<axis = 2, reduction = "mean">(x, places, u)': mean_scattered,
    "y, s = CausalConvWithState<dilation = 2>(x, taps)": lambda x, z: F.conv1d(
        F.pad(x, (4, 0)), torch.from_numpy(WEIGHTS[0, :4, None, :3]), dilation=2, groups=4
    ),
}
CONSTANTS = {"zero": 0, "six": 6, "first": [0], "start": [0, 0, 0], "stop": [1, 1, 3], "places": PLACES}
CONSTANTS |= {"weights": WEIGHTS, "bias": BIAS, "groups": GROUPS, "taps": WEIGHTS[0, :4, None, :3]}


@pytest.mark.parametrize("nodes", CASES)
def test_new_ops_and_attributes(nodes):
    model = model_of("float[2, 4, 6] x, float[2, 4, 6] z", nodes, 29, **CONSTANTS)
    agree(model, (X, Z), expected=lambda *arrays: [CASES[nodes](*map(torch.from_numpy, arrays)).numpy()])


def test_a_newer_opset_is_read_unless_it_adds_to_an_op_in_use(tmp_path):
    converted = transom.convert(saved(model_of("float[2] x", "y = Relu(x)", 33), tmp_path), convert_to="onnx")
    assert converted.predict({"x": [-1, 2]})["y"].tolist() == [0, 2]
    assert "opset 33" in str(converted.report)
    for nodes in ("y = Relu<ceiling = 6.0>(x)", "y = Relu(x, x)", "y, y1 = Relu(x)"):
        with pytest.raises(transom.Error, match="Relu"):
            transom.load(saved(model_of("float[2] x", nodes, 33), tmp_path))


def test_the_installed_onnx_has_no_opset_that_has_not_been_looked_at():
    assert onnx.defs.onnx_opset_version() <= 29


def test_a_resize_that_keeps_the_size_copies():
    model = model_of("float[1, 1, h, 4] x", 'y = Resize<mode = "linear">(x, "", s)', 18, s=np.float32([1, 1, 1.25, 1]))
    agree(model, *((floats(1, 1, height, 4),) for height in (3, 4, 9)))


def test_the_angle_that_torch_onnx_writes_is_zero_at_the_origin(tmp_path):
    nodes = """q = Div(b, a) t = Atan(q) above = Greater(b, zero) up = Add(t, pi) down = Sub(t, pi)
        turned = Where(above, up, down) left = Less(a, zero) y = Where(left, turned, t)"""
    model = model_of("float[5] a, float[5] b", nodes, 18, zero=np.float32(0), pi=np.float32(np.pi))
    points = np.float32([0, 1, -1, -2, 0]), np.float32([0, 1, 0, 3, -1])
    expected = np.nan_to_num(run_onnxruntime(model, points)[0])
    assert_close(transom_runner(saved(model, tmp_path))(points), [expected])


@pytest.mark.parametrize("control", ["If", "Loop"])
def test_bfloat16_passes_through_control_flow_at_opset_13(control, tmp_path):
    sides = "then_branch = t () => (p) { p = Transpose(x) }, else_branch = e () => (q) { q = Identity(x) }"
    body = "body = b (int64 i, bool go, bfloat16[2, 2] v) => (bool on, w) { on = Identity(go) w = Transpose(v) }"
    step = f"r = If<{sides}>(c)" if control == "If" else f'n = Cast<to = 7>(c) r = Loop<{body}>(n, "", x)'
    source = saved(model_of("float[2, 2] f, bool c", f"x = Cast<to = 16>(f) {step} y = Cast<to = 1>(r)", 18), tmp_path)
    transom.convert(source, convert_to="onnx", opset=13).save(tmp_path / "m.onnx")
    x = np.float32([[1, 2], [3, 4]])
    assert_close(onnxruntime_runner(tmp_path / "m.onnx")([x, np.array(True)]), [x.T])


@pytest.mark.parametrize(("left", "right", "is_causal"), [(1, -1, 1), (2, 1, 0), (-1, 0, 0), (-1, -1, 1)])
def test_an_attentions_window_follows_the_keys_that_are_not_padding(left, right, is_causal, tmp_path):
    attributes = f"left_window_size = {left}, right_window_size = {right}, is_causal = {is_causal}"
    inputs = "float[2, 1, 3, 4] q, float[2, 1, 7, 4] k, int64[2] lengths"
    model = model_of(inputs, f'y = Attention<{attributes}>(q, k, k, "", "", "", lengths)', 25)
    queries, keys, lengths = floats(2, 1, 3, 4), floats(2, 1, 7, 4), np.array([7, 4])
    ends = lengths.reshape(2, 1, 1, 1)
    ahead = np.arange(7) - (ends - 3 + np.arange(3)[:, None])
    visible = (np.arange(7) < ends) & (-ahead <= left % 99) & (ahead <= (0 if is_causal else right % 99))
    weights = np.exp(queries @ keys.swapaxes(2, 3) / 2) * visible
    expected = weights / weights.sum(-1, keepdims=True) @ keys
    assert_close(transom_runner(saved(model, tmp_path))([queries, keys, lengths]), [expected])
