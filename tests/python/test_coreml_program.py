"""ML Programs that coremltools wrote."""

import coremltools as ct
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types
from coremltools.optimize import coreml as optimize

import transom
from support import RANDOM, assert_close, cli, onnxruntime_runner, run_torch


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def written(program, **options):
    options = {"minimum_deployment_target": ct.target.iOS18, "compute_precision": ct.precision.FLOAT32} | options
    return ct.convert(program, skip_model_load=True, **options)


def loaded(model, path):
    model.save(str(path / "m.mlpackage"))
    return transom.load(path / "m.mlpackage")


def predict(model, *arrays):
    return list(model.predict(dict(zip(model.input_names, arrays, strict=True))).values())


def broken_rules(path):
    return "Broken device rules" in cli("inspect", path / "m.mlpackage").stdout


def palettized(**options):
    return optimize.palettize_weights, optimize.OpPalettizerConfig(mode="uniform", weight_threshold=1, **options)


def quantized(**options):
    return optimize.linear_quantize_weights, optimize.OpLinearQuantizerConfig(weight_threshold=1, **options)


PRUNED = optimize.prune_weights, optimize.OpMagnitudePrunerConfig(target_sparsity=0.6, weight_threshold=1)


@pytest.mark.parametrize(
    ("target", "steps"),
    [
        (ct.target.iOS16, [quantized(mode="linear", dtype="uint8")]),
        (ct.target.iOS16, [palettized(nbits=6)]),
        (ct.target.iOS16, [PRUNED]),
        (ct.target.iOS18, [quantized(mode="linear", dtype="int4", granularity="per_block", block_size=4)]),
        (ct.target.iOS18, [palettized(nbits=3, granularity="per_grouped_channel", group_size=2)]),
        (ct.target.iOS18, [PRUNED, palettized(nbits=2)]),
        (ct.target.iOS18, [PRUNED, quantized(dtype="int8")]),
    ],
)
def test_compressed_weights_are_what_apple_decompresses(target, steps, tmp_path):
    weight = floats(6, 12)
    program = mb.program([mb.TensorSpec((12, 12))], opset_version=target)(lambda x: mb.linear(x=x, weight=weight))
    model = written(program, minimum_deployment_target=target)
    for index, (compress, config) in enumerate(steps):
        model = compress(model, optimize.OptimizationConfig(config), joint_compression=index > 0)
    dense = optimize.get_weights_metadata(optimize.decompress_weights(model), weight_threshold=60)
    (expected,) = (entry.val for entry in dense.values())
    assert np.abs(expected - weight).max() > 1e-3
    assert_close(predict(loaded(model, tmp_path), np.eye(12)), [expected.T], 1e-6)
    assert not broken_rules(tmp_path)


class Masked(torch.nn.Module):
    """coremltools computes the sizes of these with selects, divisions and casts."""

    def forward(self, x, mask):
        wide = mask[:, None].expand(-1, x.shape[1], -1)
        return torch.nn.functional.avg_pool1d(x * wide, 2).reshape(x.shape[2] // 2, -1)


@pytest.mark.parametrize("precision", [*ct.precision, None])
def test_computed_sizes_stay_symbolic(precision, tmp_path):
    length = ct.RangeDim(2, 64, default=8)
    traced = torch.jit.trace(Masked(), (torch.ones(1, 3, 8), torch.ones(1, 8)))
    inputs = [ct.TensorType("x", (1, 3, length)), ct.TensorType("mask", (1, length))]
    path = tmp_path / ("m.mlpackage" if precision else "m.mlmodel")
    target = ct.target.iOS18 if precision else ct.target.iOS14
    written(traced, inputs=inputs, compute_precision=precision, minimum_deployment_target=target).save(str(path))
    assert " item(" not in cli("inspect", "--graph", path).stdout
    model = transom.load(path)
    model.save(tmp_path / "m.onnx")
    sample = torch.randn(1, 3, 21), torch.rand(1, 21)
    dtype = np.float16 if precision == ct.precision.FLOAT16 else np.float32
    arrays = [tensor.numpy().astype(dtype) for tensor in sample]
    for actual in predict(model, *arrays), onnxruntime_runner(tmp_path / "m.onnx")(arrays):
        assert_close(actual, run_torch(Masked(), sample), 20 * np.finfo(dtype).eps)


def test_a_size_that_turns_out_to_be_one_broadcasts(tmp_path):
    specs = [mb.TensorSpec((get_new_symbol(), 2)), mb.TensorSpec((get_new_symbol(), 2))]
    inputs = [ct.TensorType(name, (ct.RangeDim(1, 8), 2)) for name in "xy"]
    model = loaded(written(mb.program(specs)(lambda x, y: mb.add(x=x, y=y)), inputs=inputs), tmp_path)
    x, y = floats(5, 2), floats(1, 2)
    assert_close(predict(model, x, y), [x + y])
    with pytest.raises(transom.Error, match="x_dim0 must equal y_dim0"):
        predict(model, x, floats(3, 2))


def test_same_padding_at_every_size(tmp_path):
    weight = floats(2, 1, 4)

    @mb.program([mb.TensorSpec((1, 1, get_new_symbol()))], opset_version=ct.target.iOS18)
    def program(x):
        window = {"x": x, "strides": [3], "kernel_sizes": [4]}
        return (
            mb.conv(x=x, weight=weight, strides=[3], pad_type="same"),
            mb.max_pool(**window, pad_type="same_lower"),
            mb.avg_pool(**window, pad_type="same", exclude_padding_from_average=True),
        )

    model = loaded(written(program, inputs=[ct.TensorType("x", (1, 1, ct.RangeDim(1, 32)))]), tmp_path)
    for length in 6, 7, 8:
        x = floats(1, 1, length)
        total = 3 - (length - 1) % 3

        def windows(before, filler, x=x, total=total):
            padded = np.pad(x[0, 0], (before, total - before), constant_values=filler)
            return np.lib.stride_tricks.sliding_window_view(padded, 4)[::3]

        expected = [
            (weight[:, 0] @ windows(total // 2, 0).T)[None],
            windows(total - total // 2, -np.inf).max(1)[None, None],
            np.nanmean(windows(total // 2, np.nan), 1)[None, None],
        ]
        assert_close(predict(model, x), expected)


def test_recurrent_layers_match_pytorch(tmp_path):
    class Layers(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(3, 4, bidirectional=True)
            self.rnn = torch.nn.RNN(8, 2)

        def forward(self, x):
            steps, (hidden, cell) = self.lstm(x)
            return self.rnn(steps)[0], hidden, cell

    layers, x = Layers().eval(), torch.randn(5, 2, 3)
    traced = torch.jit.trace(layers, x)
    for name, convert_to in ("m.mlpackage", "mlprogram"), ("m.mlmodel", "neuralnetwork"):
        precision = {"compute_precision": ct.precision.FLOAT32} if convert_to == "mlprogram" else {}
        model = ct.convert(traced, inputs=[ct.TensorType("x", x.shape)], convert_to=convert_to, **precision)
        model.save(str(tmp_path / name))
        assert_close(predict(transom.load(tmp_path / name), x), run_torch(layers, [x]))


def test_a_list_that_grows_in_a_loop(tmp_path):
    @mb.program([mb.TensorSpec((2,))], opset_version=ct.target.iOS18)
    def program(x):
        def body(i, items):
            return mb.add(x=i, y=1), mb.list_write(ls=items, index=i, value=mb.pow(x=x, y=mb.cast(x=i, dtype="fp32")))

        empty = mb.make_list(init_length=1, elem_shape=(2,))
        items = mb.while_loop(_cond=lambda i, _: mb.less(x=i, y=3), _body=body, loop_vars=(0, empty))[1]
        return mb.list_gather(ls=mb.list_write(ls=items, index=4, value=x), indices=[4, 3, 2, 0])

    assert_close(predict(loaded(written(program), tmp_path), [2, 3]), [np.float32([[2, 3], [0, 0], [4, 9], [1, 1]])])


def test_a_state_is_an_input_and_an_output(tmp_path):
    @mb.program([mb.TensorSpec((2,), types.fp16), mb.StateTensorSpec((2,), types.fp16)], opset_version=ct.target.iOS18)
    def program(x, total):
        before = mb.read_state(input=total)
        return mb.mul(x=mb.coreml_update_state(state=total, value=mb.add(x=before, y=x)), y=before, name="y")

    outputs = loaded(written(program), tmp_path).predict({"x": [1, 2], "total": [3, 4]})
    assert {name: array.tolist() for name, array in outputs.items()} == {"y": [12, 24], "total_updated": [4, 6]}
    assert not broken_rules(tmp_path)


@pytest.mark.parametrize(("labels", "best"), [(["a", "b", "c"], "b"), ([7, 20, 5], 20)])
@pytest.mark.parametrize("suffix", [".mlpackage", ".mlmodel"])
def test_an_image_classifier(labels, best, suffix, tmp_path):
    program = mb.program([mb.TensorSpec((1, 3, 2, 2))])(lambda x: mb.reduce_mean(x=x, axes=[2, 3]))
    image = ct.ImageType("x", (1, 3, 2, 2), scale=0.5, bias=[1, 30, 2], color_layout=ct.colorlayout.BGR)
    options = {"convert_to": "neuralnetwork" if suffix == ".mlmodel" else "mlprogram"}
    path = tmp_path / f"m{suffix}"
    ct.convert(program, inputs=[image], classifier_config=ct.ClassifierConfig(labels), **options).save(str(path))
    outputs = transom.load(path).predict({"x": np.arange(12).reshape(1, 3, 2, 2)})
    assert outputs.pop("classLabel") == best
    assert list(outputs.values()) == [dict(zip(labels, [1.75, 32.75, 6.75], strict=True))]
    report = cli("inspect", path).stdout
    assert "BGR values" in report
    assert "Broken" not in report


def test_enumerated_shapes_and_the_default_function(tmp_path):
    shapes = [ct.TensorType("x", ct.EnumeratedShapes([(1, 2), (3, 2)]))]
    functions = ct.utils.MultiFunctionDescriptor()
    for name, op in ("first", mb.exp), ("second", mb.tanh):
        program = mb.program([mb.TensorSpec((get_new_symbol(), 2))])(lambda x: op(x=x))  # noqa: B023
        written(program, inputs=shapes).save(str(tmp_path / f"{name}.mlpackage"))
        functions.add_function(str(tmp_path / f"{name}.mlpackage"), "main", name)
    functions.default_function_name = "second"
    ct.utils.save_multifunction(functions, str(tmp_path / "m.mlpackage"))
    x = floats(3, 2)
    assert_close(predict(transom.load(tmp_path / "m.mlpackage"), x), [np.tanh(x)])
    assert "Functions:\n  second\n  first\n" in cli("inspect", tmp_path / "m.mlpackage").stdout


def test_random_ops_draw_anew_in_each_prediction(tmp_path):
    program = mb.program([mb.TensorSpec((2,))])(lambda x: mb.add(x=x, y=mb.random_normal(shape=[2])))
    model = loaded(written(program), tmp_path)
    first, second = (next(iter(model.predict({"x": [0, 0]}).values())) for _ in range(2))
    assert (first != second).all()
