"""The ops that ONNX Runtime's optimizer, scikit-learn's exporter and old converters write."""

import numpy as np
import onnx
import pytest
from onnx_support import agree, floats, model_of, run_onnxruntime, saved

import transom
from support import assert_close

ML = "ai.onnx.ml"


def with_ml(model):
    model.opset_import.append(onnx.helper.make_opsetid(ML, 1))
    return model


@pytest.mark.parametrize(
    "activation",
    [
        'activation = "Relu"',
        'activation = "LeakyRelu", activation_params = [0.3]',
        'activation = "Clip", activation_params = [-0.5, 0.25]',
        'activation = "HardSigmoid", activation_params = [0.3, 0.4]',
    ],
)
def test_fused_convolution(activation):
    nodes = f"y = com.microsoft.FusedConv<pads = [1, 1, 1, 1], {activation}>(x, w, b, z)"
    model = model_of("float[1, 2, 5, 5] x, float[1, 3, 5, 5] z", nodes, 13, w=floats(3, 2, 3, 3), b=floats(3))
    agree(model, [floats(1, 2, 5, 5), floats(1, 3, 5, 5)])


def small_bytes(*shape):
    """Their products cannot saturate ONNX Runtime's kernels."""
    return np.asarray(np.abs(floats(*shape)) * 20, np.uint8)


def test_quantized_attention_with_a_mask_and_a_past():
    nodes = """q, s, z = DynamicQuantizeLinear(x)
        y, y1 = com.microsoft.QAttention<num_heads = 2, unidirectional = 1>(q, w, b, s, ws, mask, z, wz, past)"""
    weights = {"w": small_bytes(8, 24), "b": floats(24), "ws": np.abs(floats(24)) / 50, "wz": small_bytes(24)}
    model = model_of("float[2, 3, 8] x, int32[2, 5] mask, float[2, 2, 2, 2, 4] past", nodes, 13, **weights)
    agree(model, [floats(2, 3, 8), np.array([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0]], np.int32), floats(2, 2, 2, 2, 4)])


def test_quantized_embeddings():
    shapes = {"words": (9, 8), "places": (6, 8), "kinds": (2, 8), "gain": (8,), "shift": (8,)}
    weights = {name: small_bytes(*shape) for name, shape in shapes.items()}
    scales = {f"{name}_scale": np.array(0.1 * (1 + i), np.float32) for i, name in enumerate(shapes)}
    zeros = {f"{name}_zero": np.array(3 * i, np.uint8) for i, name in enumerate(shapes)}
    operands = ", ".join(["ids", "segments", *weights, "segments", *scales, *zeros])
    nodes = f"y, y1 = com.microsoft.QEmbedLayerNormalization({operands})"
    model = model_of("int32[1, 4] ids, int32[1, 4] segments", nodes, 13, **weights, **scales, **zeros)
    agree(model, [np.array([[8, 0, 3, 3]], np.int32), np.array([[1, 1, 0, 0]], np.int32)])


def test_inverse():
    agree(
        model_of("float[2, 3, 3] x", "y = com.microsoft.Inverse(x)", 13), [floats(2, 3, 3) + 4 * np.eye(3, dtype="f")]
    )


def test_fused_gemm():
    nodes = 'y = com.microsoft.FusedGemm<transB = 1, activation = "LeakyRelu", activation_alpha = 0.2>(x, w, b)'
    agree(model_of("float[3, 4] x", nodes, 13, w=floats(5, 4), b=floats(5)), [floats(3, 4)])


@pytest.mark.parametrize(
    "nodes",
    [
        f"y = {ML}.Scaler<offset = [0.5, -1.0, 0.0], scale = [2.0, 0.5, 3.0]>(x)",
        *(f'y = {ML}.Normalizer<norm = "{norm}">(x)' for norm in ("MAX", "L1", "L2")),
        f"y = {ML}.Binarizer<threshold = 0.25>(x)",
        f"r = Round(x)  y = {ML}.Imputer<imputed_value_floats = [7.0, 8.0, 9.0], replaced_value_float = 0.0>(r)",
        f"y = {ML}.ArrayFeatureExtractor(x, picks)",
        f"i = Cast<to = 7>(x)  y = {ML}.OneHotEncoder<cats_int64s = [1, 0, -1], zeros = 1>(i)",
        f"y = {ML}.LinearRegressor<coefficients = [1.0, 2.0, 3.0, -1.0, 0.0, 1.0], intercepts = [0.5, 1.0], "
        "targets = 2>(x)",
        *(
            f"y, y1 = {ML}.LinearClassifier<coefficients = [1.0, 2.0, 3.0, -1.0, 0.0, 1.0], intercepts = [0.5, 1.0], "
            f'classlabels_ints = [4, 9], post_transform = "{transform}">(x)'
            for transform in ("NONE", "SOFTMAX", "LOGISTIC")
        ),
    ],
    ids=lambda nodes: nodes.split(f"{ML}.")[1][:24],
)
def test_classical_models(nodes):
    agree(with_ml(model_of("float[n, 3] x", nodes, 13, picks=np.array([2, 0]))), [floats(6, 3)], [floats(2, 3)])


def test_scores_by_class_become_a_matrix(tmp_path):
    model = with_ml(model_of("float[2, 2] x", f"p = Softmax(x)  y = {ML}.ZipMap<classlabels_int64s = [4, 9]>(p)", 13))
    x = floats(2, 2)
    wanted = np.float32([list(row.values()) for row in run_onnxruntime(model, [x])[0]])
    assert_close([transom.load(saved(model, tmp_path)).predict({"x": x})["y"]], [wanted])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ImageScaler<scale = 0.5, bias = [1.0, 2.0]>(x)",
        "y = Crop<border = [1, 0, 1, 2]>(x)",
        "y = Affine<alpha = 2.0, beta = -1.0>(x)",
        "y = ScaledTanh<alpha = 2.0, beta = 0.5>(x)",
        "y = ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)",
    ],
    ids=lambda nodes: nodes[4:].split("<")[0],
)
def test_retired_ops(nodes):
    agree(model_of("float[1, 2, 4, 5] x", nodes, 8), [floats(1, 2, 4, 5)])
