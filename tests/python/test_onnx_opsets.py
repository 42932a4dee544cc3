"""Writing each opset."""

import numpy as np
import onnx
import pytest
from onnx_support import agree, floats, model_of, saved

import transom

# Every op whose spelling changed between the oldest opset that is written and the newest.
CHANGED = """
    y0 = Softmax<axis = 1>(x)
    y1 = LayerNormalization(x, scale)
    y2 = ReduceSum<keepdims = 0>(x, one)
    y3 = ReduceMax(x, one)
    y4 = Resize<mode = "linear">(x, "", double)
    y5 = Resize<mode = "linear", axes = [2, 3]>(x, "", "", sizes)
    y6 = Pad<mode = "wrap">(x, pads, "", one)
    y7 = Gelu(x)
    places = ArgMax<axis = 1, keepdims = 1>(x)
    shape = Shape(x)
    repeated = Expand(places, shape)
    y8 = ScatterElements<axis = 1, reduction = "add">(x, repeated, y0)
    y9 = ScatterElements<axis = 1, reduction = "max">(x, repeated, y0)
    y10 = BitwiseXor(repeated, one)
    later = Slice(x, one, far, zero)
    count = Shape<end = 1>(later)
    turned = Concat<axis = 0>(size, count)
    y11 = Reshape<allowzero = 1>(later, turned)
    y12 = AveragePool<kernel_shape = [2, 2], dilations = [1, 2]>(x)
    y13 = GridSample(x, grid)
    steps = Reshape(x, rows)
    y14 = GRU<hidden_size = 2, linear_before_reset = 1>(steps, w, r)"""


@pytest.mark.parametrize("opset", range(12, 27))
def test_onnx_runtime_runs_each_opset(opset):
    constants = {"zero": [0], "one": [1], "far": [99], "sizes": [3, 7], "pads": [1, 2], "rows": [0, -1, 4]}
    constants |= {"scale": floats(4), "double": np.float32([1, 1, 2, 2]), "w": floats(1, 6, 4), "r": floats(1, 6, 2)}
    model = model_of("float[n, 3, 2, 4] x, float[n, 2, 2, 2] grid", CHANGED, 20, size=[24], **constants)
    samples = [(floats(n, 3, 2, 4), floats(n, 2, 2, 2)) for n in (3, 1)]
    agree(model, *samples, targets=["onnx"], opset=opset)


def test_a_file_names_the_oldest_ir_version_that_has_its_opset(tmp_path):
    source = saved(model_of("float[2] x", "y = Relu(x)", 18), tmp_path)
    for opset in range(12, 27):
        transom.convert(source, convert_to="onnx", opset=opset).save(tmp_path / "m.onnx")
        written = onnx.load(tmp_path / "m.onnx")
        assert written.opset_import[0].version == opset
        assert written.ir_version == onnx.helper.find_min_ir_version_for(written.opset_import)


@pytest.mark.parametrize("opset", [10, 27])
def test_other_opsets_are_refused(opset, tmp_path):
    with pytest.raises(transom.Error, match="choose 11 to 26"):
        transom.convert(saved(model_of("float[2] x", "y = Relu(x)", 18), tmp_path), convert_to="onnx", opset=opset)
