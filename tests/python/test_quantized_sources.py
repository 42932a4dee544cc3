"""Models that PyTorch or ONNX Runtime has quantized keep their integers in every target."""

import numpy as np
import onnx
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Registers the ops of PT2E.
from compression_support import SUFFIXES, judged, op_counts, relative_error, saved, size_of
from onnxruntime import quantization as ort_quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import nn
from torch.ao import quantization

import transom
from support import Function, cli, onnxruntime_runner, transom_runner

pytestmark = pytest.mark.filterwarnings("ignore")
TARGETS = pytest.mark.parametrize("target", SUFFIXES)


def weight_count(model):
    return sum(weight.numel() for weight in model.parameters())


def converted(source, inputs, target, folder):
    return saved(transom.convert(source, example_inputs=inputs, convert_to=target), folder)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = quantization.QuantStub(), quantization.DeQuantStub()
        self.first = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())
        self.second = nn.Conv2d(32, 32, 3, padding=2, dilation=2, groups=2)
        self.join = nn.quantized.FloatFunctional()
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(3, 1), nn.Flatten(), nn.Linear(128, 1024))

    def forward(self, x):
        x = self.first(self.enter(x))
        return self.leave(self.head(self.join.add_relu(self.second(x), x)))


def statically_quantized(model, x, engine="x86"):
    model.eval().qconfig = quantization.get_default_qconfig(engine)
    for layer in model.modules():
        if isinstance(layer, nn.ConvTranspose1d):
            layer.qconfig = quantization.default_qconfig
    model = quantization.prepare(model)
    model(x)
    return quantization.convert(model)


@TARGETS
def test_eager_static_quantization(target, tmp_path):
    floats = quantization.fuse_modules(Residual().eval(), [["first.0", "first.1", "first.2"]])
    model, x = statically_quantized(floats, torch.randn(16, 3, 8, 8)), torch.randn(2, 3, 8, 8)
    path = converted(model, (x,), target, tmp_path)
    assert relative_error(judged(path, x), model(x)) < 0.02
    assert size_of(path) < 1.3 * weight_count(floats)
    assert op_counts(path)["QuantizeLinear"] > 0


LAYERS = [
    nn.Conv1d(4, 4, 3, stride=2, padding=1),
    nn.ConvTranspose1d(4, 4, 3, stride=2, output_padding=1),
    nn.GroupNorm(2, 4),
    nn.InstanceNorm1d(4, affine=True),
    nn.LayerNorm(8),
    nn.Hardswish(),
    nn.LeakyReLU(0.2),
    nn.ELU(),
    nn.ReLU6(),
    nn.Sigmoid(),
    nn.Tanh(),
    nn.Hardsigmoid(),
    nn.Hardtanh(),
    nn.AvgPool1d(3),
    nn.Dropout(),
]


@pytest.mark.parametrize("way", ["script", "trace"])
def test_each_quantized_layer(way, tmp_path):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.enter, self.leave = quantization.QuantStub(), quantization.DeQuantStub()
            self.layers, self.joins = (
                nn.ModuleList(LAYERS),
                nn.ModuleList(nn.quantized.FloatFunctional() for _ in range(3)),
            )

        def forward(self, x):
            x = self.enter(x)
            results = [layer(x) for layer in self.layers]
            results += [self.joins[0].mul(x, x), self.joins[1].cat([x, results[5]], 1)]
            results += [
                self.joins[2].add_scalar(x, 0.7),
                self.joins[2].add_scalar(x, 9.0),
                self.joins[2].mul_scalar(x, -1.5),
            ]
            return [self.leave(result) for result in results]

    x = torch.randn(8, 4, 8)
    model = statically_quantized(Layers(), x)
    torch.jit.save(torch.jit.script(model) if way == "script" else torch.jit.trace(model, x), path := tmp_path / "m.pt")
    for number, (actual, expected) in enumerate(zip(transom_runner(path)([x.numpy()]), model(x), strict=True)):
        step = float(expected.unique().diff().min())
        errors = np.abs(actual - expected.numpy()) / step
        # PyTorch's kernels break some ties the other way.
        assert errors.max() < 1.01 and errors.mean() < 0.05, number


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(40, 32)
        self.lstm, self.cell = nn.LSTM(32, 96, bidirectional=True), nn.GRUCell(192, 96)
        self.head = nn.Linear(96, 512)

    def forward(self, ids):
        return self.head(self.cell(self.lstm(self.table(ids))[0][-1]))


@TARGETS
def test_dynamically_quantized_layers(target, tmp_path):
    floats, ids = Tagger().eval(), torch.randint(40, (3, 2))
    dynamic = dict.fromkeys((nn.LSTM, nn.GRUCell, nn.Linear), quantization.default_dynamic_qconfig)
    model = quantization.quantize_dynamic(
        floats, dynamic | {nn.Embedding: quantization.float_qparams_weight_only_qconfig}
    )
    path = converted(model, (ids,), target, tmp_path)
    assert relative_error(judged(path, ids), model(ids)) < (1e-3 if target == "onnx" else 0.02)
    assert size_of(path) < 1.6 * weight_count(floats)


def test_the_engine_of_a_mac(monkeypatch, tmp_path):
    """It ignores `reduce_range`."""
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    model, ids = quantization.quantize_dynamic(Tagger().eval()), torch.randint(40, (3, 2))
    assert relative_error(judged(converted(model, (ids,), "onnx", tmp_path), ids), model(ids)) < 1e-3
    model, x = statically_quantized(Residual(), torch.randn(16, 3, 8, 8), "qnnpack"), torch.randn(2, 3, 8, 8)
    assert relative_error(judged(converted(model, (x,), "onnx", tmp_path), x), model(x)) < 0.02


@pytest.mark.parametrize("target", ["mlprogram", "onnx"])
def test_integers_of_32_bits(target, tmp_path):
    def forward(x):
        scales, zero_points = torch.tensor([0.25, 0.125]), torch.tensor([1, -7])
        whole = torch.quantize_per_tensor(x, 0.25, 3, torch.qint32).dequantize()
        return whole + torch.quantize_per_channel(x, scales, zero_points, 0, torch.qint32).dequantize()

    x = 100 * torch.randn(2, 8)
    path = converted(torch.jit.trace(forward, x), (x,), target, tmp_path)
    assert relative_error(judged(path, x), forward(x)) < 2e-3


@TARGETS
def test_quantization_aware_training(target, tmp_path):
    model = Residual()
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    quantization.prepare_qat(
        quantization.fuse_modules_qat(model, [["first.0", "first.1", "first.2"]], inplace=True), inplace=True
    )
    model(torch.randn(16, 3, 8, 8))
    x = 2 * torch.randn(2, 3, 8, 8)
    if target == "onnx":
        with pytest.raises(transom.Error, match="disable_observer"):
            transom.convert(model.eval(), example_inputs=(x,))
    path = converted(model.apply(quantization.disable_observer).eval(), (x,), target, tmp_path)
    assert relative_error(judged(path, x), model(x)) < 0.02
    assert size_of(path) < 1.3 * weight_count(model)
    assert op_counts(path)["QuantizeLinear"] > 0


@TARGETS
def test_the_ops_of_pt2e(target, tmp_path):
    ops = torch.ops.quantized_decomposed
    wide, narrow = (
        torch.randint(-127, 128, (256, 256), dtype=torch.int8),
        torch.randint(-8, 8, (512, 256), dtype=torch.int8),
    )
    scales, group_scales = torch.rand(256) / 500, torch.rand(512, 8) / 50

    def forward(x):
        x = ops.dequantize_per_tensor(
            ops.quantize_per_tensor(x, 0.05, -3, -100, 100, torch.int8), 0.05, -3, -100, 100, torch.int8
        )
        x = nn.functional.linear(x, ops.dequantize_per_channel(wide, scales, None, 0, -127, 127, torch.int8))
        scale, zero = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        x = ops.quantize_per_token(x, scale, zero, -128, 127, torch.int8)
        x = ops.dequantize_per_token(x, scale, zero, -128, 127, torch.int8, torch.float32)
        return x @ ops.dequantize_per_channel_group(narrow, group_scales, None, -8, 7, torch.int8, 32, torch.float32).T

    x = 3 * torch.randn(4, 256)
    path = converted(torch.export.export(Function(forward), (x,)), (x,), target, tmp_path)
    assert relative_error(judged(path, x), forward(x)) < 0.02
    assert size_of(path) < 1.25 * (wide.numel() + narrow.numel() / 2)
    assert op_counts(path)["QuantizeLinear"] == 1


@TARGETS
@pytest.mark.parametrize("kind", ["int8", "int4", "dynamic int8", "dynamic int4"])
def test_torchao(kind, target, tmp_path):
    ao = pytest.importorskip("torchao.quantization")
    config, bytes_each = {
        "int8": (ao.Int8WeightOnlyConfig(), 1.15),
        "int4": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), 0.7),
        "dynamic int8": (ao.Int8DynamicActivationInt8WeightConfig(), 1.2),
        "dynamic int4": (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)), 0.75),
    }[kind]
    model, x = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256)).eval(), torch.randn(2, 3, 256)
    count = weight_count(model)
    ao.quantize_(model, config)
    path = converted(model, (x,), target, tmp_path)
    assert relative_error(judged(path, x), model(x)) < 0.03
    assert size_of(path) < bytes_each * count


def float_file(model, x, folder):
    torch.onnx.export(model.eval(), (x,), path := folder / "floats.onnx", input_names=["x"], dynamo=False)
    return path


def expect_same_and_as_small(source, x, target, folder):
    path = converted(source, (x,), target, folder)
    assert relative_error(judged(path, x), onnxruntime_runner(source, exact_sums=True)([x.numpy()])[0]) < 0.02
    assert size_of(path) < 1.1 * size_of(source) + 20_000
    return op_counts(path)


@TARGETS
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_static_quantization_by_onnx_runtime(form, target, tmp_path):
    layers = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(288, 1024)
    x, source = torch.randn(4, 3, 8, 8), tmp_path / "source.onnx"
    feeds = iter([{"x": x.numpy()}])
    reader = type("Reader", (ort_quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
    options = {"activation_type": ort_quantization.QuantType.QUInt8, "per_channel": True}
    ort_quantization.quantize_static(
        float_file(nn.Sequential(*layers), x, tmp_path), source, reader, ort_quantization.QuantFormat[form], **options
    )
    counts = expect_same_and_as_small(source, x, target, tmp_path)
    assert counts["QuantizeLinear"] > 0 and not counts.keys() & {"Round", "round", "floor"}


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm, self.head = nn.Embedding(1000, 128), nn.LSTM(128, 128), nn.Linear(128, 512)

    def forward(self, ids):
        return self.head(self.lstm(self.table(ids))[0])


@TARGETS
def test_dynamic_quantization_by_onnx_runtime(target, tmp_path):
    ids, source = torch.randint(1000, (3, 1)), tmp_path / "source.onnx"
    ort_quantization.quantize_dynamic(float_file(Reader(), ids, tmp_path), source, reduce_range=True)
    assert "DynamicQuantizeLSTM" in {node.op_type for node in onnx.load(source).graph.node}
    assert expect_same_and_as_small(source, ids, target, tmp_path)["MatMulInteger"] >= (target == "onnx")


@TARGETS
@pytest.mark.parametrize("is_symmetric", [True, False])
def test_blocks_by_onnx_runtime(is_symmetric, target, tmp_path):
    model, ids = nn.Sequential(nn.Embedding(1000, 128), nn.Linear(128, 1024)), torch.randint(1000, (2, 3))
    quantizer = MatMulNBitsQuantizer(
        onnx.load(float_file(model, ids, tmp_path)),
        block_size=32,
        is_symmetric=is_symmetric,
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantizer.process()
    onnx.save(quantizer.model.model, source := tmp_path / "source.onnx")
    assert expect_same_and_as_small(source, ids, target, tmp_path)["MatMulNBits"] == (target == "onnx")


def test_a_quantized_file_with_another_weight_does_not_verify(tmp_path):
    x = torch.randn(2, 3, 8, 8)
    floats = quantization.fuse_modules(Residual().eval(), [["first.0", "first.1", "first.2"]])
    torch.jit.save(torch.jit.trace(statically_quantized(floats, x), x), first := tmp_path / "first.pt")
    floats.second.weight.data[:4] *= -1
    second = converted(statically_quantized(floats, x), (x,), "mlprogram", tmp_path)
    cli("verify", first, second, status=3)
