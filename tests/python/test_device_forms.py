"""The forms of Core ML files that devices are known to take. Apple's builder loads each, and PyTorch judges it."""

import itertools

import coremltools
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision

import transom
from support import as_module, assert_close, cli, load_in_coremltools, mil_ops, run_torch, transom_runner
from transom.models.neural_network import flexible_shape_utils

IOS18 = {"minimum_deployment_target": transom.target.iOS18}
FLOAT32 = {"compute_precision": transom.precision.FLOAT32}


@pytest.fixture
def written(tmp_path):
    def write(model, *examples, **options):
        path = tmp_path / ("m.mlmodel" if options.get("convert_to") else "m.mlpackage")
        transom.convert(as_module(model).eval(), example_inputs=examples, **options).save(path)
        return path

    return write


def op_types(path):
    return [op.op_type for op in mil_ops(path)]


def expect_same(path, model, *inputs, tolerance=2e-5):
    assert_close(transom_runner(path)([x.numpy() for x in inputs]), run_torch(model, inputs), tolerance)


def stored_ops(path):
    """As the file has them: Apple's loader joins a write of a state with the read after it."""
    function = load_in_coremltools(path)[0].mlProgram.functions["main"]
    block = function.block_specializations[function.opset]
    return [op for op in block.operations if op.type != "const"], list(block.outputs)


def argument(op, name):
    return op.inputs[name].arguments[0].name


class Stateful(torch.nn.Module):
    def __init__(self, step, shape):
        super().__init__()
        self.step = step
        self.register_buffer("cache", torch.zeros(shape))

    def forward(self, *inputs):
        return self.step(self.cache, *inputs)


def with_state(shape):
    return {"states": [transom.StateType(transom.TensorType(shape=shape), name="cache")], **IOS18}


def expect_same_steps(path, step, shape, calls):
    model, converted = Stateful(step, shape), transom.load(path)
    state = converted.make_state()
    for inputs in calls:
        got = converted.predict(dict(zip(converted.input_names, inputs, strict=False)), state)
        assert_close(list(got.values()), run_torch(model, inputs), 0.01)
        assert_close([state.read_state("cache")], [model.cache.numpy()], 0.01)


def attend_with_cache(cache, x, mask):
    end = mask.shape[-1]
    for layer in range(cache.shape[0]):
        for kind in range(2):
            cache[layer][kind, :, end - x.shape[1] : end] = torch.tanh(x + kind)
        x = F.scaled_dot_product_attention(torch.tanh(x), *cache[layer, :, :, :end], attn_mask=mask)
    return x


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("precision", [{}, FLOAT32])
def test_a_cache_is_only_ever_updated_in_place(layers, precision, written):
    shape, count = (layers, 2, 2, 16, 8), transom.RangeDim(1, 16, default=2)

    def call(new, end):
        return torch.randn(2, new, 8), torch.zeros(1, new, end)

    inputs = [transom.TensorType(shape=(2, count, 8))]
    inputs.append(transom.TensorType(shape=(1, count, transom.RangeDim(1, 16, default=5))))
    path = written(Stateful(attend_with_cache, shape), *call(2, 5), inputs=inputs, **with_state(shape), **precision)
    ops, _ = stored_ops(path)
    whole = [op.type for op in ops if op.outputs and sizes_of(op.outputs[0]) == shape]
    assert whole.count("slice_update") == 2 * layers
    assert set(whole) <= {"read_state", "slice_update", "slice_by_index"}
    for update, write in itertools.pairwise(ops):
        assert update.type != "slice_update" or argument(write, "data") == update.outputs[0].name
    expect_same_steps(path, attend_with_cache, shape, [call(3, 3), call(1, 4), call(2, 6)])


def sizes_of(output):
    return tuple(axis.constant.size for axis in output.type.tensorType.dimensions)


@pytest.mark.parametrize(
    ("step", "writes"),
    [
        (lambda cache, x: cache.copy_(torch.tanh(cache + x)).clone(), 1),
        (lambda cache, x: (cache + x, cache.zero_())[0], 1),
        (lambda cache, x: (cache + 1, cache.copy_(x))[0], 1),
        (lambda cache, x: cache + x, 0),
    ],
    ids=["returned", "constant", "input", "only read"],
)
def test_a_state_is_written_from_an_op_of_its_own(step, writes, written):
    half = {"inputs": [transom.TensorType(shape=(1, 32), dtype=np.float16)]}
    half["outputs"] = [transom.TensorType(dtype=np.float16)]
    path = written(Stateful(step, (1, 32)), torch.rand(1, 32), **half, **with_state((1, 32)))
    ops, outputs = stored_ops(path)
    computed = {op.outputs[0].name for op in ops if op.outputs and op.type not in ("identity", "fill")}
    values = [argument(op, "data") for op in ops if op.type == "write_state"]
    assert len(values) == writes and set(values) <= computed - set(outputs)
    expect_same_steps(path, step, (1, 32), [(torch.rand(1, 32),) for _ in range(3)])


def test_beside_a_state_and_a_range_a_fixed_input_has_a_range(written):
    inputs = [transom.TensorType(shape=(transom.RangeDim(1, 8, default=3), 4)), transom.TensorType(shape=(1,))]
    model = Stateful(lambda cache, x, gain: x + cache.add_(x.mean(0) * gain), (4,))
    spec = load_in_coremltools(written(model, torch.rand(3, 4), torch.rand(1), inputs=inputs, **with_state((4,))))[0]
    (bounds,) = spec.description.input[1].type.multiArrayType.shapeRange.sizeRanges
    assert (bounds.lowerBound, bounds.upperBound) == (1, 1)


class SelfAttention(torch.nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.norm, self.project, self.attend = torch.nn.LayerNorm(16), torch.nn.Linear(16, 48), attend

    def forward(self, x, mask):
        return self.attend(*self.project(self.norm(x)).unflatten(-1, (6, 8)).transpose(1, 2).chunk(3, 1), mask)


@pytest.mark.parametrize(
    "attend",
    [
        lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, attn_mask=mask[:, None, None] > 0.3),
        lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.2) + mask.sum(),
        lambda q, k, v, mask: (q @ k.transpose(2, 3) / 3 + (mask[:, None, None] < 0.3) * -1e4).softmax(-1) @ v,
    ],
    ids=["masked", "causal and scaled", "by hand"],
)
@pytest.mark.parametrize("precision", [{}, FLOAT32])
def test_attention_is_one_op_from_ios_18(attend, precision, written):
    model, length = SelfAttention(attend), transom.RangeDim(2, 32, default=6)
    inputs = [transom.TensorType(shape=(2, length, 16)), transom.TensorType(shape=(2, length))]
    path = written(model, torch.randn(2, 6, 16), torch.rand(2, 6), inputs=inputs, **IOS18, **precision)
    (op,) = [op for op in mil_ops(path) if op.op_type in ("scaled_dot_product_attention", "softmax")]
    assert op.op_type != "softmax"
    assert op.query.dtype.get_bitwidth() == (32 if precision else 16)
    expect_same(path, model, torch.randn(2, 11, 16), torch.rand(2, 11), tolerance=2e-5 if precision else 0.01)


def test_a_row_that_a_finite_mask_hides_is_not_taken_for_one_of_minus_infinity(written):
    model = SelfAttention(lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, attn_mask=mask))
    path = written(model, x := torch.randn(1, 6, 16), torch.zeros(6, 6))
    expect_same(path, model, x, torch.full((6, 6), -1e9).triu(), tolerance=0.01)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: F.pixel_shuffle(x, 2), "pixel_shuffle"),
        (lambda x: F.pixel_unshuffle(x, 2), "pixel_unshuffle"),
        (lambda x: [part * (i + 2) for i, part in enumerate(x.split([1, 4, 3], 1))], "split"),
    ],
)
def test_rearrangements_are_native_and_need_no_computed_shape(function, name, written):
    inputs = [transom.TensorType(shape=transom.EnumeratedShapes([(1, 8, 4, 6), (1, 8, 10, 8)]))]
    path = written(function, torch.rand(1, 8, 4, 6), inputs=inputs, **FLOAT32)
    assert set(op_types(path)) - {"mul"} == {name}
    expect_same(path, function, torch.rand(1, 8, 10, 8))


def boxes_and_scores(count):
    corners = torch.rand(count, 2) * 600
    return torch.cat([corners, corners + 200 + torch.rand(count, 2) * 200], 1), torch.randperm(count) / count


@pytest.mark.parametrize("target", [transom.target.iOS15, transom.target.iOS17])
def test_suppression_is_one_op_and_no_loop(target, written):
    def detect(boxes, scores):
        return torchvision.ops.nms(boxes, scores, 0.4)

    count = transom.RangeDim(2, 100, default=20)
    inputs = [transom.TensorType(shape=(count, 4)), transom.TensorType(shape=(count,))]
    path = written(detect, *boxes_and_scores(20), inputs=inputs, minimum_deployment_target=target)
    assert "non_maximum_suppression" in op_types(path) and "while_loop" not in op_types(path)
    for size in (2, 57, 100):
        expect_same(path, detect, *boxes_and_scores(size))


@pytest.mark.parametrize("align_corners", [False, True])
def test_resampling_does_not_rely_on_constant_padding(align_corners, written):
    def sample(x, grid):
        return F.grid_sample(x, grid, align_corners=align_corners)

    inputs = [transom.TensorType(shape=(1, 2, transom.RangeDim(2, 20, default=5), 7)), transom.TensorType()]
    path = written(sample, torch.rand(1, 2, 5, 7), torch.randn(1, 9, 9, 2), inputs=inputs, **FLOAT32)
    assert [op.padding_mode.val for op in mil_ops(path) if op.op_type == "resample"] == ["border"]
    expect_same(path, sample, torch.rand(1, 2, 13, 7), torch.randn(1, 9, 9, 2))


@pytest.mark.parametrize(
    "norm", [torch.nn.InstanceNorm3d(4, affine=True), torch.nn.LayerNorm(6), torch.nn.LayerNorm((4, 3, 5, 6))]
)
def test_no_norm_has_rank_5(norm, written):
    path = written(norm, x := torch.randn(2, 4, 3, 5, 6), **FLOAT32)
    assert [op.x.rank for op in mil_ops(path) if op.op_type.endswith("_norm")] == [4]
    expect_same(path, norm, x)


def test_a_mean_over_flexible_sizes_is_not_written_for_ios_15(written):
    pool, inputs = torch.nn.AdaptiveAvgPool2d(1), [transom.TensorType(shape=(1, 3, transom.RangeDim(8, 900), 900))]
    assert load_in_coremltools(written(pool, torch.rand(1, 3, 8, 900), inputs=inputs))[0].specificationVersion == 7
    path = written(pool, torch.rand(1, 3, 8, 900), inputs=inputs, minimum_deployment_target=transom.target.iOS15)
    assert "reduce_mean" not in op_types(path)
    expect_same(path, pool, torch.rand(1, 3, 900, 900), tolerance=0.002)


def test_no_arithmetic_has_rank_0(written):
    def function(x):
        return torch.cat([(x.mean() * 0.5 + x.max()).exp().unsqueeze(0), x[0] * (x.min() - 1)])

    path = written(function, x := torch.rand(4, 8), **FLOAT32)
    assert {op.op_type for op in mil_ops(path) if op.outputs[0].rank == 0} <= {"squeeze"}
    expect_same(path, function, x)


def test_bounds_that_float16_cannot_tell_apart_are_no_clip(written):
    path = written(torch.nn.Hardtanh(0.9999, 1.0001), torch.rand(4).half(), **IOS18)
    assert "clip" not in op_types(path)


def test_a_fixed_slice_of_a_flexible_axis_declares_its_ranks_in_a_neural_network(written, tmp_path):
    inputs = [transom.TensorType(shape=(1, transom.RangeDim(2, 64, default=6), 8))]
    path = written(lambda x: x[:, 0], torch.rand(1, 6, 8), inputs=inputs, convert_to="neuralnetwork")
    spec = coremltools.utils.load_spec(str(path))
    (layer,) = [layer for layer in spec.neuralNetwork.layers if layer.HasField("rankPreservingReshape")]
    assert [tensor.rank for tensor in (*layer.inputTensor, *layer.outputTensor)] == [3, 3]
    layer.ClearField("outputTensor")
    (tmp_path / "bare.mlmodel").write_bytes(spec.SerializeToString())
    assert "device rule 83" in cli("inspect", tmp_path / "bare.mlmodel").stdout


def test_an_edited_spec_declares_no_stale_output_and_mixes_no_lists_with_ranges(written, tmp_path):
    names = {"inputs": [transom.TensorType("a"), transom.TensorType("b")], "convert_to": "neuralnetwork"}
    spec = transom.utils.load_spec(written(lambda a, b: (a * 2, b * 3), torch.rand(1, 8), torch.rand(1, 8), **names))
    flexible_shape_utils.set_multiarray_ndshape_range(spec, "a", [1, 4], [1, 64])
    transom.utils.save_spec(spec, path := tmp_path / "wide.mlmodel")
    assert not transom.utils.load_spec(path).description.output[0].type.multiArrayType.shape
    assert "device rule" not in cli("inspect", path).stdout
    flexible_shape_utils.add_multiarray_ndshape_enumeration(spec, "b", [(1, 16)])
    with pytest.raises(transom.Error, match="rule 88"):
        transom.utils.save_spec(spec, path)
