"""Written Core AI models, as Apple's interpreter runs them and its printer shows them."""

import json
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from coreai_support import convert_with_apple, interpret, op_kinds, printed
from PIL import Image
from torch import nn

import transom
import transom.optimize.coreml as cto
from support import as_module, assert_close, cli, export, run_torch, to_numpy, transom_runner

FLOAT32 = {"compute_precision": transom.precision.FLOAT32}


@pytest.fixture
def written(tmp_path):
    def write(model, *examples, **options):
        model = model if isinstance(model, torch.jit.ScriptFunction) else as_module(model).eval()
        converted = transom.convert(model, example_inputs=examples or None, convert_to="coreai", **options)
        converted.save(path := tmp_path / "m.aimodel")
        return path, converted.report

    return write


def expect_same(path, model, *samples, tolerance=2e-5):
    for sample, theirs in zip(samples, interpret(path, *map(to_numpy, samples)), strict=True):
        expected = run_torch(model, sample)
        assert_close(theirs, expected, tolerance)
        assert_close(transom_runner(path)(to_numpy(sample)), expected, tolerance)


def flexible(*sizes):
    return [transom.TensorType(shape=[transom.RangeDim(*size) if isinstance(size, tuple) else size for size in sizes])]


def network():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2)),
        *(nn.Hardswish(), nn.GroupNorm(2, 8), nn.ConvTranspose2d(8, 8, 2, 2), nn.InstanceNorm2d(8, affine=True)),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.PixelShuffle(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(2, 5),
    )


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(40, 8), layer)


@pytest.mark.parametrize(
    ("make", "example"), [(network, torch.rand(1, 3, 16, 16)), (transformer, torch.tensor([[1, 5, 7, 2, 39]]))]
)
def test_it_has_the_kinds_of_op_that_apples_converter_writes(make, example, written, tmp_path):
    model = make().eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    ours, _ = written(model, example, **FLOAT32)
    theirs = convert_with_apple(export(model, example), tmp_path / "theirs.aimodel")
    expect_same(ours, model, (example,), tolerance=1e-4)
    # Apple's average pooling puts its padding together at run time, and a linear layer's weight may be folded.
    arranging = {"cast", "concat", "slice", "transpose"}
    assert op_kinds(ours) - arranging == op_kinds(theirs) - arranging


def test_flexible_sizes_keep_their_ranges(written):
    model = lambda x: torch.fft.irfft2(torch.fft.rfft2(x), s=x.shape[-2:]) + F.interpolate(x[..., 1:, :], x.shape[-2:])  # noqa: E731
    path, _ = written(model, torch.rand(1, 2, 8, 9), inputs=flexible(1, 2, (4, 40), (4, 33)), **FLOAT32)
    expect_same(path, model, *[(torch.rand(1, 2, *sides),) for sides in ((4, 4), (40, 33), (11, 6))], tolerance=1e-4)
    assert "4..40" in json.loads((path / "metadata.json").read_text())["creatorDefinedMetadata"]["transom.sizes"]
    with pytest.raises(transom.Error, match=r"4\.\.40"):
        transom_runner(path)([np.zeros((1, 2, 41, 8))])


def test_a_product_of_unequal_sizes_fails_although_the_interpreter_does_not_check_it(written):
    inputs = flexible(2, (2, 9)) + flexible((2, 9), 2)
    path, _ = written(torch.jit.trace(torch.matmul, (torch.rand(2, 3), torch.rand(3, 2))), inputs=inputs, **FLOAT32)
    with pytest.raises(Exception, match="reshape"):
        interpret(path, [np.ones((2, 3)), np.ones((2, 2))])


def test_enumerated_shapes_are_functions_that_share_their_weights(written, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 256, 5), nn.ReLU())
    shapes = [(1, 3, 8, 8), (1, 3, 16, 12), (1, 3, 5, 20)]
    inputs = [transom.TensorType(shape=transom.EnumeratedShapes(shapes))]
    path, _ = written(model, torch.rand(shapes[0]), inputs=inputs, **FLOAT32)
    names = re.findall(r"graph @(\w+)", printed(path))
    assert len(names) == 3 and "?" not in printed(path).split("{-#")[0]
    assert (path / "main.mlirb").stat().st_size < 1.1 * 4 * 256 * 75
    transom.load(path).save(package := tmp_path / "m.mlpackage")
    for name, shape in zip(names, shapes, strict=True):
        x = torch.rand(shape)
        assert_close(interpret(path, [x], function=name)[0], run_torch(model, [x]))
        assert_close(transom_runner(path)([x.numpy()]), run_torch(model, [x]))
        assert_close(transom_runner(package)([x.numpy()]), run_torch(model, [x]), 1e-2)
    with pytest.raises(transom.Error, match="enumerated shapes are"):
        transom_runner(path)([np.zeros((1, 3, 8, 12))])


@pytest.mark.parametrize(("layout", "pixels"), [("RGB", "k24RGB"), ("BGR", "k32BGRA")])
def test_images_come_in_and_go_out_as_bytes(layout, pixels, written):
    layout = transom.colorlayout(layout)
    image = transom.ImageType("image", (1, 3, transom.RangeDim(2, 9), 6), scale=1 / 255, color_layout=layout)
    gains = torch.tensor([100.0, 400, 255]).view(3, 1, 1)
    outputs = [transom.ImageType("result", color_layout=layout)]
    path, _ = written(lambda x: x * gains, torch.rand(1, 3, 4, 6), inputs=[image], outputs=outputs, **FLOAT32)
    assert printed(path).count(f"!coreai.image<<{pixels}>") >= 2
    result = transom.load(path).predict({"image": Image.new("RGB", (6, 3), (51, 204, 102))})["result"]
    assert result.getpixel((0, 0)) == ((20, 255, 102) if pixels == "k24RGB" else (51, 255, 40))


def test_a_gray_image_is_an_array(written):
    image = transom.ImageType("image", (1, 1, 4, 4), scale=0.5, color_layout=transom.colorlayout.GRAYSCALE)
    path, report = written(torch.sin, torch.rand(1, 1, 4, 4), inputs=[image], **FLOAT32)
    assert any("no gray images" in note for note in report.warnings)
    assert_close(interpret(path, [np.full((1, 1, 4, 4), 3)])[0], [np.full((1, 1, 4, 4), np.sin(1.5))])


class Cache(nn.Module):
    def __init__(self, position_of):
        super().__init__()
        self.position_of = position_of
        self.register_buffer("cache", torch.zeros(2, 6, 3))

    def forward(self, x, place):
        start = self.position_of(place)
        for layer in range(2):
            self.cache[layer].narrow(0, start, 1).copy_(x * (layer + 1))
        return self.cache.sum(1)


def from_data(place):
    start = place[0].item()
    torch._check(start >= 0)
    torch._check(start <= 5)
    return start


@pytest.mark.parametrize(
    ("position_of", "op"), [(lambda place: place.shape[0] - 1, "slice_update"), (from_data, "where")]
)
def test_a_state_is_written_once_and_keeps_its_precision(position_of, op, written):
    calls = [(torch.rand(1, 3), torch.full((length,), length - 1)) for length in (2, 6, 3)]
    inputs = [transom.TensorType(shape=(1, 3)), *flexible((2, 6))]
    states = [transom.StateType(transom.TensorType(shape=(2, 6, 3)), name="cache")]
    path, report = written(Cache(position_of), *calls[0], inputs=inputs, states=states, **FLOAT32)
    assert printed(path).count("write_handle") == 1 and "handle<tensor<2x6x3xf32>>" in printed(path)
    assert op in printed(path) and not any("device rule" in note for note in report.warnings)
    reference, model = Cache(position_of), transom.load(path)
    state = model.make_state()
    for call, theirs in zip(calls, interpret(path, *calls), strict=True):
        expected = run_torch(reference, call)
        assert_close(theirs, expected)
        assert_close(
            list(model.predict(dict(zip(model.input_names, to_numpy(call), strict=False)), state).values()), expected
        )


class Block(nn.Module):
    """As in Llama, written by hand."""

    def __init__(self):
        super().__init__()
        self.gain, self.mix = nn.Parameter(torch.rand(16) + 0.5), nn.Linear(16, 48)

    def forward(self, x):
        x = self.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        query, key, value = self.mix(x).view(1, -1, 3, 2, 8).permute(2, 0, 3, 1, 4)
        angles = torch.arange(x.shape[1])[:, None] * torch.tensor([1, 0.1, 0.01, 0.001])
        angles = torch.cat([angles, angles], -1)
        query, key = (y * angles.cos() + torch.cat([-y[..., 4:], y[..., :4]], -1) * angles.sin() for y in (query, key))
        return F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=0.3)


@pytest.mark.parametrize("options", [FLOAT32, {}])
def test_composites_declare_what_their_bodies_compute(options, written):
    apple = pytest.importorskip("coreai_torch.composite_ops")
    model = Block()
    path, _ = written(model, torch.randn(1, 5, 16), inputs=flexible(1, (2, 12), 16), **options)
    expect_same(path, model, (torch.randn(1, 12, 16) * 300,), tolerance=1e-4 if options else 1e-2)
    declared = dict(re.findall(r'composite_declaration<"(\w+)" = \{(.*?)output_names', printed(path)))
    assert sorted(declared) == ["rms_norm", "rope", "scaled_dot_product_attention"]
    assert re.search(r'\["input", "scale"\].*axes = -1 .*eps = 9\.99+\d*E-7', declared["rms_norm"])
    assert re.search(r'\["input", "cos", "sin"\].*interleaved = false', declared["rope"])
    assert re.search(
        r'"attn_mask"\].*is_causal = false, scale = (0\.3|3\.0+\d*e-01)', declared["scaled_dot_product_attention"]
    )
    x, angles = torch.randn(1, 2, 3, 8), torch.randn(3, 4)
    both = torch.cat([angles, angles], -1)
    ours = x * both.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * both.sin()
    torch.testing.assert_close(apple.RoPE()(x, cos=angles.cos(), sin=angles.sin()), ours)


def test_unequal_halves_of_a_table_are_no_rope(written):
    model = lambda x, c, s: x * c + torch.cat([-x[..., 2:], x[..., :2]], -1) * s  # noqa: E731
    path, _ = written(model, *torch.randn(3, 2, 4), **FLOAT32)
    assert "@rope" not in op_kinds(path)


EDGES = torch.tensor([-2.5, -1.5, -0.5, -0.0, 0.5, 1.5, 2.5, 0.49999997, 7.9, 8388609.0])
INTEGERS = torch.tensor([-(2**31) + 1, -300, -129, -7, -1, 0, 1, 7, 128, 300, 2**24 + 1, 2**31 - 1], dtype=torch.int32)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (lambda x: (x.floor(), x.ceil(), x.round(), x.trunc(), x.sign(), x.int().float(), x // 1), [EDGES]),
        (lambda i: (i // 7, i // -7, i % 7, i.to(torch.int8), i.to(torch.uint8), i.to(torch.int16) * 300), [INTEGERS]),
        (
            lambda i, j: [f(i, j).float() for f in (torch.lt, torch.le, torch.eq, torch.ne)],
            [INTEGERS, INTEGERS.roll(1)],
        ),
        (lambda i: (i // 4 * 2, (i % 1000 * 3) // 2, (i // 4).view(3, 4) * 4, 100 // (i % 9 // 2 + 1)), [INTEGERS]),
        (lambda x: torch.ones(x.shape[0] // 4 * 2), [torch.rand(11)]),
        (lambda i: (i // 2).float().int(), [INTEGERS * 0 + 2**25 + 2]),
        (lambda x: (x.argmax(), x.argmin(), x.argsort(descending=True)), [torch.tensor([1, torch.inf, torch.nan, 2])]),
        (lambda x: (x[:, :1] @ x[:1], x[:, [2, 0]], x.view(1, 1, 1, 1, 3, 3).flip(-1)), [torch.rand(3, 3)]),
    ],
)
def test_the_forms_that_avoid_faults_are_exact(model, inputs, written):
    path, report = written(model, *inputs, **FLOAT32, verify=False)
    assert not any("device rule" in note for note in report.warnings)
    expect_same(path, model, inputs, tolerance=0)


def test_sizes_survive_a_loader_that_merges_constants(written):
    model = lambda x: (x[: x.shape[0] // 4 * 2], x[: x.shape[0] // 4 * 4], x[: x.shape[0] * 2 // 3])  # noqa: E731
    path, _ = written(model, torch.rand(11), inputs=flexible((8, 40)), **FLOAT32)
    expect_same(path, model, (torch.rand(11),), (torch.rand(38),))


def test_a_model_is_replaced_by_the_next(written):
    written(torch.sin, torch.rand(2))
    assert "cos" in op_kinds(written(torch.cos, torch.rand(2))[0])


def test_float16_multiplies_in_place_of_dividing(written):
    path, _ = written(lambda x: x / 3 + x / torch.tensor([5.0, 7]), torch.rand(4, 2))
    assert "f16" in printed(path) and "divide" not in printed(path)


@pytest.mark.parametrize("steps", [30, (1, 40)])
def test_a_recurrent_layer_is_written_out(steps, written):
    model = nn.LSTM(3, 4, bidirectional=True)
    path, report = written(torch.jit.trace(model, torch.rand(30, 2, 3)), inputs=flexible(steps, 2, 3), **FLOAT32)
    assert "while" not in op_kinds(path) and not any("device rule" in note for note in report.warnings)
    expect_same(path, model, *[(torch.rand(length, 2, 3),) for length in ([30] if steps == 30 else [1, 17, 40])])
    if steps != 30:
        with pytest.raises(Exception, match="KernelError"):
            interpret(path, [torch.rand(41, 2, 3)])


def summed_until_large(x):
    total = torch.zeros(2)
    for index in range(x.shape[0]):
        total = total + x[index]
        if total.sum() > 3:
            break
    return total


def by_sign(x):
    if x.sum() > 0:
        return x.sqrt()
    return x * 2


@pytest.mark.parametrize("function", [summed_until_large, by_sign])
def test_a_bounded_loop_and_a_safe_branch_become_selections(function, written):
    path, report = written(torch.jit.script(function), torch.rand(4, 2), inputs=flexible((1, 9), 2), **FLOAT32)
    assert not {"if", "while"} & op_kinds(path) and not any("device rule" in note for note in report.warnings)
    expect_same(path, function, *[(torch.rand(rows, 2) * gain,) for rows in (1, 4, 9) for gain in (-1, 0.1, 2)])


def doubled_until_large(x):
    while x.abs().sum() + 1e-3 < 100:
        x = x * 2 + 1
    return x


def by_sign_with_other_sizes(x):
    if x.sum() > 0:
        return x[:1]
    return x


@pytest.mark.parametrize("function", [doubled_until_large, by_sign_with_other_sizes])
def test_control_flow_that_stays_is_the_first_thing_reported(function, written):
    path, report = written(torch.jit.script(function), torch.rand(3).double(), **FLOAT32)
    assert (
        "does not run on a device" in report.warnings[0] and "does not run on a device" in str(report).splitlines()[0]
    )
    expect_same(path, function, (torch.rand(3),), (-torch.rand(3) - 2,))


@pytest.mark.parametrize(
    ("compress", "config", "op"),
    [
        (cto.linear_quantize_weights, cto.OpLinearQuantizerConfig(mode="linear"), "blockwise_shift_scale"),
        (
            cto.linear_quantize_weights,
            cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block"),
            "blockwise_shift_scale",
        ),
        (cto.palettize_weights, cto.OpPalettizerConfig(nbits=3), "lut_to_dense"),
        (cto.prune_weights, cto.OpMagnitudePrunerConfig(target_sparsity=0.8), "sparse_with_bitmask_to_dense"),
    ],
)
def test_compressed_weights_go_there_and_back(compress, config, op, tmp_path):
    x = np.random.default_rng(0).random((2, 256), np.float32)
    model = transom.convert(nn.Linear(256, 512), example_inputs=(x,), minimum_deployment_target=transom.target.iOS18)
    compress(model, cto.OptimizationConfig(config)).save(package := tmp_path / "m.mlpackage")
    cli("convert", package, "-o", path := tmp_path / "m.aimodel")
    cli("convert", path, "-o", back := tmp_path / "back.mlpackage")
    sizes = [
        sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) for folder in (package, path, back)
    ]
    assert op in op_kinds(path) and max(sizes) < 1.1 * sizes[0]
    assert_close(interpret(path, [x])[0], transom_runner(package)([x]), 2e-2)
    assert "one scale for each channel" not in cli("inspect", path).stdout


@pytest.mark.parametrize("suffix", [".aimodel", ".mlpackage"])
def test_several_functions_share_their_weights(suffix, tmp_path):
    shared, x = nn.Linear(256, 256), torch.rand(3, 256)
    models = {"plain": shared, "squashed": nn.Sequential(shared, nn.Tanh())}
    descriptor = transom.utils.MultiFunctionDescriptor()
    for name, model in models.items():
        transom.convert(model, example_inputs=(x,), inputs=flexible((1, 9), 256)).save(tmp_path / f"{name}.mlpackage")
        descriptor.add_function(tmp_path / f"{name}.mlpackage", "main", name)
    descriptor.default_function_name = "squashed"
    path = tmp_path / f"both{suffix}"
    assert transom.utils.save_multifunction(descriptor, path).verified
    cli("convert", path, "-o", other := tmp_path / "other.aimodel")
    assert 'Only the default function "squashed"' in cli("convert", path, "-o", tmp_path / "one.onnx").stdout
    assert "it has squashed, plain" in cli("inspect", path, "--function", "main", status=1).stderr
    for folder in (path, other):
        assert sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) < 1.1 * 2 * 256 * 256
        assert transom.load(folder).function_names == ["squashed", "plain"]
    for name, model in models.items():
        loaded = transom.models.MLModel(str(path), function_name=name)
        assert_close(list(loaded.predict({loaded.input_names[0]: x.numpy()}).values()), run_torch(model, [x]), 1e-2)
        assert_close(interpret(other, [x], function=name)[0], run_torch(model, [x]), 2e-2)


def test_what_does_not_apply_is_refused(written):
    for options, message in [
        ({"minimum_deployment_target": transom.target.iOS18}, "OS 27 and later"),
        ({"opset": 18}, "only applies to ONNX"),
        ({"classifier_config": transom.ClassifierConfig(["a", "b"])}, "only a Core ML model"),
    ]:
        with pytest.raises(transom.Error, match=message):
            written(torch.sin, torch.rand(2), **options)
    with pytest.raises(transom.Error, match="is empty, which aborts a device"):
        written(lambda x: (x, x[:0]), torch.rand(2))
