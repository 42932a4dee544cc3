"""Models from ONNX Runtime's quantizer, in each of its formats."""

import numpy as np
import onnx
import pytest
from onnx_support import RANDOM, agree, floats, parse, run_onnxruntime, saved
from onnxruntime import quantization

import transom
from support import transom_runner

NETWORK = """(float[n, 3, 8, 8] x) => (float[n, 5] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, k, kb)
    b = LeakyRelu(a)
    c = Sigmoid(a)
    d = Mul(b, c)
    e = Add(d, a)
    f = Concat<axis = 1>(e, c)
    g = AveragePool<kernel_shape = [3, 3]>(f)
    h = GlobalAveragePool(g)
    i = Flatten(h)
    j = MatMul(i, w)
    y = Gemm<transB = 1>(j, v, vb)
}"""


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantized_network_stays_within_one_step_of_onnx_runtime(form, tmp_path):
    weights = {"k": floats(4, 3, 3, 3), "kb": floats(4), "w": floats(8, 6), "v": floats(5, 6), "vb": floats(5)}
    network, path, x = parse(NETWORK, **weights), tmp_path / "quantized.onnx", floats(16, 3, 8, 8)
    del network.opset_import[1:]
    # With seven bits, ONNX Runtime's products do not saturate on any CPU.
    options = {"reduce_range": True, "weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(saved(network, tmp_path), path, **options)
    else:
        options |= {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
        options["quant_format"] = quantization.QuantFormat[form]
        quantization.quantize_static(saved(network, tmp_path), path, Calibration(x), **options)
    model = onnx.load(path)
    (expected,) = run_onnxruntime(model, [x])
    (actual,) = transom_runner(path)([x])
    # A sum that lands on a tie can round either way.
    assert np.mean(np.isclose(actual, expected, rtol=1e-5, atol=1e-5)) >= 0.9
    assert np.abs(actual - expected).max() <= 1.01 * np.ptp(expected) / 255
    inputs = [transom.TensorType(shape=(transom.RangeDim(1, 16), 3, 8, 8))]
    assert transom.convert(path, inputs=inputs, compute_precision=transom.precision.FLOAT32).report.verified


def test_weights_and_activations_of_four_bits():
    model = parse(
        """(float[n, 32] x) => (float[n, 3] a, float[n, 32] b, float[n, 3] c) {
            w = DequantizeLinear<axis = 0, block_size = 20>(packed, scales)
            a = MatMul(x, w)
            q = QuantizeLinear(x, step, zero)
            b = DequantizeLinear(q, step, zero)
            c = com.microsoft.MatMulNBits<K = 32, N = 3, bits = 4, block_size = 16>(x, blocks, steps, zeros)
        }""",
        opset=21,
        packed=onnx.helper.make_tensor("", onnx.TensorProto.INT4, [32, 3], RANDOM.integers(-8, 8, 96)),
        scales=floats(2, 3),
        step=np.float32(0.2),
        zero=onnx.helper.make_tensor("", onnx.TensorProto.UINT4, [], [5]),
        blocks=RANDOM.integers(0, 256, (3, 2, 8), np.uint8),
        steps=floats(6),
        zeros=RANDOM.integers(0, 256, 3, np.uint8),
    )
    agree(model, (floats(2, 32),), (floats(5, 32),))


def test_integer_products_are_exact_beyond_float32(tmp_path):
    x, w = (RANDOM.integers(200, 256, shape, np.uint8) for shape in [(2, 2001), (2001, 3)])
    model = parse("(uint8[2, 2001] x) => (int32[2, 3] y) { y = MatMulInteger(x, w) }", w=w)
    np.testing.assert_array_equal(transom_runner(saved(model, tmp_path))([x])[0], x.astype(int) @ w)
