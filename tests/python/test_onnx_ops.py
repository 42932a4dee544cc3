"""ONNX's ops in the forms that its own cases leave out: older opsets, flexible sizes and rare attributes."""

import numpy as np
import pytest
from onnx_support import RANDOM, agree, floats, model_of, run_onnxruntime, saved

import transom
from support import assert_close, transom_runner

IMAGE = "float[n, 4, h, w] x"
IMAGES = [(floats(2, 4, 9, 12),), (floats(1, 4, 10, 7),)]


@pytest.mark.parametrize("opset", [7, 9])
def test_attributes_that_later_became_inputs(opset):
    upsample = "Upsample(x, scales)" if opset == 9 else "Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"
    nodes = f"""
        y0 = Clip<min = -0.5>(x)
        y1 = Pad<pads = [0, 0, 1, 2, 0, 1, -1, 0], value = 3.0>(x)
        y2 = Slice<starts = [1, -3], ends = [2147483647, -1], axes = [2, 3]>(x)
        y3, y4 = Split<axis = 1, split = [1, 3]>(x)
        wide = Unsqueeze<axes = [1]>(y3)
        y5 = Squeeze<axes = [1, 2]>(wide)
        y6 = ReduceL2<axes = [0, 2], keepdims = 0>(x)
        y7, y8 = TopK<k = 2, axis = 1>(x)
        y9 = Softmax(x)
        y10 = LogSoftmax<axis = 2>(x)
        y11 = Hardmax(x)
        y12 = {upsample}
        y13 = Dropout<ratio = 0.3>(x)
        y14 = LRN<size = 3, alpha = 0.5>(x)
        y15 = GlobalLpPool<p = 3>(x)"""
    agree(model_of(IMAGE, nodes, opset, scales=np.float32([1, 1, 2, 1.5])), *IMAGES)


def test_windows_at_flexible_sizes():
    nodes = """
        y0 = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, k)
        y1 = Conv<auto_pad = "SAME_LOWER">(x, k)
        y2 = MaxPool<auto_pad = "SAME_LOWER", kernel_shape = [3, 3], strides = [2, 2]>(x)
        y3 = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [3, 2], strides = [2, 2]>(x)
        y4 = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 0, 0, 1], ceil_mode = 1>(x)
        y5 = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k)
        y6 = LpPool<kernel_shape = [2, 2], p = 3>(x)
        top, y7 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        shape = Shape(x)
        y8 = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(top, y7, shape)
        y9 = DepthToSpace<blocksize = 2>(x)"""
    agree(model_of(IMAGE, nodes, 18, k=floats(4, 4, 3, 2)), *IMAGES)


def test_resizing_at_flexible_sizes():
    nodes = """
        y0 = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, "", down)
        y1 = Resize<mode = "cubic", coordinate_transformation_mode = "align_corners">(x, "", down)
        y2 = Resize<mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel">(x, "", up)
        y3 = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(x, "", up)
        y4 = Resize<mode = "linear", axes = [2, 3]>(x, "", "", sizes)
        y5 = Resize<mode = "linear">(x, "", scales)"""
    constants = {"down": np.float32([1, 1, 0.6, 0.7]), "up": np.float32([1, 1, 2, 2.5]), "sizes": [5, 20]}
    samples = [(x, np.float32([1, 1, 1.5, 0.75])) for (x,) in IMAGES]
    agree(model_of(f"{IMAGE}, float[4] scales", nodes, 18, **constants), *samples)


def test_resizing_before_opset_11():
    nodes = 'y0 = Resize(x, scales)\ny1 = Resize<mode = "linear">(x, scales)'
    agree(model_of("float[n, 4, 9, 12] x", nodes, 10, scales=np.float32([1, 1, 0.6, 1.5])), IMAGES[0])


def test_slices_and_padding_beyond_the_axis():
    nodes = """
        y0 = Slice(x, far, farther, last, back)
        y1 = Pad<mode = "wrap">(x, wide, "", channels)
        peak = ReduceMax<keepdims = 0>(x)
        y2 = Pad(x, wide, peak, last)
        y3 = Pad<mode = "reflect">(x, wide, "", channels)"""
    constants = {"far": [-100], "farther": [-200], "last": [-1], "back": [-1], "wide": [5, 9], "channels": [1]}

    def expected(x):
        wide = [(0, 0), (5, 9), (0, 0), (0, 0)]
        return (
            x[..., :1],
            np.pad(x, wide, "wrap"),
            np.pad(x, wide[2:] + wide[:2], constant_values=x.max()),
            np.pad(x, wide, "reflect"),
        )

    agree(model_of(IMAGE, nodes, 19, **constants), *IMAGES, expected=expected)


def test_reductions_of_a_selection_that_may_be_empty():
    nodes = """
        large = Greater(x, limit)
        chosen = Compress(x, large)
        y0 = ReduceMax(chosen)
        y1 = ReduceMin(chosen)
        y2 = ReduceLogSumExp(chosen)"""
    model = model_of("float[n] x", nodes, 18, limit=np.float32(1))
    agree(model, (np.float32([3, 0, 2]),), (np.float32([0, 1]),), targets=["onnx"])


def test_recurrent_layers_with_every_option():
    nodes = """
        y0, y1, y2 = LSTM<hidden_size = 2, direction = "bidirectional", clip = 0.8>(x, w4, r4, b4, lengths, h, h, p)
        y3 = LSTM<hidden_size = 2, direction = "bidirectional">(x, w4, r4, b4)
        y4, y5 = GRU<hidden_size = 2, direction = "reverse", linear_before_reset = 1>(x, w3, r3, b3, lengths)
        y6 = GRU<hidden_size = 2, activations = ["HardSigmoid", "Softsign"], activation_alpha = [0.3],
                 activation_beta = [0.4]>(x, w3, r3, b3)
        y7 = RNN<hidden_size = 2, activations = ["Relu"]>(x, w1, r1)"""
    weights = {"h": floats(2, 2, 2), "p": floats(2, 6)}
    for gates, directions in ((4, 2), (3, 1), (1, 1)):
        weights |= {f"w{gates}": floats(directions, 2 * gates, 3), f"r{gates}": floats(directions, 2 * gates, 2)}
        weights[f"b{gates}"] = floats(directions, 4 * gates)
    samples = [(floats(steps, 2, 3), np.int32([steps, 1])) for steps in (5, 2)]
    agree(model_of("float[t, 2, 3] x, int32[2] lengths", nodes, 14, **weights), *samples)


def test_a_gru_whose_gate_saturates_is_not_failed_for_its_rounding(tmp_path):
    bias = np.zeros((1, 12), np.float32)
    bias[0, :2] = 12
    nodes = "all, y = GRU<hidden_size = 2, linear_before_reset = 1>(x, w, r, b)"
    model = model_of("float[1, 5, 3] x", nodes, 14, w=floats(1, 6, 3) / 100, r=floats(1, 6, 2), b=bias)
    assert transom.convert(saved(model, tmp_path), compute_precision=transom.precision.FLOAT32).report.verified


def statistics(*shape, dtypes=(np.float32,) * 4):
    return {name: (np.abs(floats(*shape)) + 0.5).astype(dtype) for name, dtype in zip("sbmv", dtypes, strict=True)}


def normalized(x, mean, variance, given):
    mean, variance, scale, shift = (
        a.astype(float).reshape(a.shape + (1,) * (x.ndim - 1 - a.ndim))
        for a in (mean, variance, given["s"], given["b"])
    )
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift


@pytest.mark.parametrize(("opset", "spatial"), [(7, 0), (7, 1), (9, 1), (15, 1)])
def test_batch_norm_in_inference_and_training(opset, spatial):
    given = statistics(4) if spatial else statistics(4, 5)
    layout = f"spatial = {spatial}, " if opset == 7 else ""
    outputs, mode = ("y1, y2, y3", "training_mode = 1, ") if opset >= 14 else ("y1, y2, y3, y4, y5", "")
    nodes = f"""
        y0 = BatchNormalization<{layout}momentum = 0.7>(x, s, b, m, v)
        {outputs} = BatchNormalization<{layout}{mode}momentum = 0.7>(x, s, b, m, v)"""

    def expected(x):
        mean, variance = (f(x, (0, 2) if spatial else 0) for f in (np.mean, np.var))
        running = [0.7 * given["m"] + 0.3 * mean, 0.7 * given["v"] + 0.3 * variance]
        results = [normalized(x, given["m"], given["v"], given), normalized(x, mean, variance, given), *running]
        return results + ([mean, variance] if opset < 14 else [])

    agree(
        model_of("float[n, 4, 5] x", nodes, opset, **given), (floats(3, 4, 5),), (floats(6, 4, 5),), expected=expected
    )


def test_batch_norm_keeps_the_precision_of_its_statistics(tmp_path):
    given = statistics(4, dtypes=(np.float16, np.float16, np.float32, np.float32))
    given["v"] *= 1e6  # Beyond float16.
    nodes = "y0 = BatchNormalization(x, s, b, m, v)\ny1, y2, y3 = BatchNormalization<training_mode = 1>(x, s, b, m, v)"
    x = 1000 * floats(3, 4, dtype=np.float16)
    outputs = transom_runner(saved(model_of("float16[n, 4] x", nodes, 15, **given), tmp_path))([x])
    assert [y.dtype for y in outputs] == [np.float16, np.float16, np.float32, np.float32]
    wide = x.astype(float)
    np.testing.assert_allclose(outputs[0], normalized(wide, given["m"], given["v"], given), rtol=1e-3)
    np.testing.assert_allclose(outputs[1], normalized(wide, wide.mean(0), wide.var(0), given), rtol=1e-3)
    np.testing.assert_allclose(outputs[3], 0.9 * given["v"] + 0.1 * wide.var(0), rtol=1e-5)


@pytest.mark.parametrize("shape", [(0, 4, 5), (2, 4, 0), (0, 0, 0)])
def test_batch_norm_of_an_empty_tensor(shape, tmp_path):
    given = statistics(shape[1])
    nodes = "y0 = BatchNormalization(x, s, b, m, v)\ny1, y2, y3 = BatchNormalization(x, s, b, m, v)"
    outputs = transom_runner(saved(model_of(f"float{list(shape)} x", nodes, 9, **given), tmp_path))([floats(*shape)])
    assert outputs[0].shape == outputs[1].shape == shape
    np.testing.assert_array_equal(outputs[2:], [given["m"], given["v"]])


def test_batch_norm_refuses_statistics_of_the_wrong_shape(tmp_path):
    given = statistics(4, 5) | {"v": floats(5, 4)}
    model = model_of("float[n, 4, 5] x", "y = BatchNormalization<spatial = 0>(x, s, b, m, v)", 7, **given)
    with pytest.raises(transom.Error, match="BatchNormalization"):
        transom.load(saved(model, tmp_path))


def test_the_fused_ops_of_an_optimized_encoder():
    nodes = """
        y0, y1 = com.microsoft.EmbedLayerNormalization(ids, mask, words, places, words, g, h, mask)
        y2 = com.microsoft.Attention<num_heads = 2>(y0, w, b, y1)
        y3, y4 = com.microsoft.Attention<num_heads = 2, unidirectional = 1, scale = 0.3>(y0, w, b, mask)
        y5 = com.microsoft.MultiHeadAttention<num_heads = 2>(y0, y2, y3, b, mask)
        y6 = com.microsoft.SkipLayerNormalization(y2, y0, g, h, g)
        y7 = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.1>(y2, y0, g)
        y8 = com.microsoft.BiasGelu(y0, g)
        y9 = com.microsoft.FastGelu(y0)
        y10 = com.microsoft.QuickGelu(y0)
        y11 = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(y0, y2)"""
    weights = {"words": floats(9, 8), "places": floats(64, 8), "g": floats(8), "h": floats(8)}
    model = model_of("int32[n, t] ids, int32[n, t] mask", nodes, 18, w=floats(8, 24) / 3, b=floats(24), **weights)
    masks = [np.int32([[1, 1, 1, 1], [1, 1, 0, 0]]), np.int32([[1, 1, 0]])]
    agree(model, *((RANDOM.integers(0, 9, mask.shape, np.int32), mask) for mask in masks))


def test_the_fused_ops_of_a_decoder_with_a_cache(tmp_path):
    nodes = """
        sizes = Shape<start = 1>(mask)
        size = Squeeze(sizes)
        total = Cast<to = 6>(size)
        counts = ReduceSum<keepdims = 0>(mask, one)
        wide = Sub(counts, one)
        last = Cast<to = 6>(wide)
        y0, y1, y2 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1,
            local_window_size = 3>(q, k, k, past, past, last, total, cos, sin)
        y3 = com.microsoft.RotaryEmbedding<interleaved = 1>(q, one, cos, sin)
        y4, y5, y6 = com.microsoft.MultiHeadAttention<num_heads = 1, unidirectional = 1>(
            k, k, k, "", "", "", past, past)"""
    inputs = "float[1, t, 32] q, float[1, t, 16] k, float[1, 1, p, 16] past, int64[1, all] mask"
    model = model_of(inputs, nodes, 18, one=[1], cos=floats(200, 8), sin=floats(200, 8))
    first, *later = [
        (floats(1, t, 32), floats(1, t, 16), floats(1, 1, p, 16), np.ones((1, p + t), int))
        for t, p in [(5, 0), (1, 5), (3, 2)]
    ]
    agree(model, *later)
    assert_close(transom_runner(saved(model, tmp_path))(first), run_onnxruntime(model, first))
