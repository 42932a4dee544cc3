"""The NeuralNetwork format: files that Transom writes, and files that coremltools' builder does."""

import json

import coremltools as ct
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from coremltools.models import datatypes
from coremltools.models.neural_network import NeuralNetworkBuilder, quantization_utils
from coremltools.proto import Model_pb2
from torch import nn, randn

import transom
from support import EXAMPLE, RANDOM, assert_close, cli, export, run_torch, save, to_numpy, transom_runner

QUANTIZATION_MODES = {
    "linear": ct.models._QUANTIZATION_MODE_LINEAR_QUANTIZATION,
    "table": ct.models._QUANTIZATION_MODE_LOOKUP_TABLE_LINEAR,
}


def layers_of(path):
    spec = ct.utils.load_spec(str(path))
    assert spec.neuralNetwork.arrayInputShapeMapping == 1
    return spec, [layer.WhichOneof("layer") for layer in spec.neuralNetwork.layers]


def check_written(path, model, *inputs, ranges=(), others=(), **options):
    transom.convert(export(model, *inputs, ranges=ranges), convert_to="neuralnetwork", **options).save(path)
    for sample in (inputs, *others):
        assert_close(transom_runner(path)(to_numpy(sample)), run_torch(model, sample))
    return layers_of(path)


def settled(model):
    for name, buffer in model.named_buffers():
        if name.endswith(("mean", "var")):
            buffer.uniform_(0.5, 2)
    return model.eval()


def test_batch_norm_on_rank_2_is_given_four_axes(tmp_path):
    path = tmp_path / "m.mlmodel"
    model = settled(nn.BatchNorm1d(28))
    spec, kinds = check_written(path, model, randn(30, 28), ranges=[{0: (1, 64)}], others=[(randn(7, 28),)])
    assert kinds == ["expandDims", "batchnorm", "squeeze"]
    assert list(spec.neuralNetwork.layers[0].expandDims.axes) == [2, 3]
    assert spec.specificationVersion == 4


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.line = nn.Sequential(
            nn.Conv1d(4, 6, 3, 2, 1, groups=2), nn.ELU(), nn.BatchNorm1d(6), nn.AvgPool1d(3, 2, 1)
        )
        self.image = nn.Sequential(
            nn.ReflectionPad2d((1, 2, 0, 1)),
            nn.Conv2d(2, 4, (2, 3), dilation=(1, 2)),
            nn.InstanceNorm2d(4, affine=True),
            nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
            nn.MaxPool2d(2),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.Hardswish(),
        )
        self.volume = nn.Sequential(
            nn.Conv3d(1, 2, 2, padding=(1, 1, 0)), nn.GELU(), nn.BatchNorm3d(2), nn.AvgPool3d(2)
        )
        self.linear = nn.Linear(2, 3)

    def forward(self, x, weight):
        image = x.unflatten(1, (2, 2))
        computed = F.conv1d(x, weight, self.linear.bias)
        return self.line(x), self.image(image), self.volume(image[:, None]), self.linear(image.movedim(1, 3)), computed


def test_layers_with_weights(tmp_path):
    inputs, other = (randn(2, 4, 12), randn(3, 4, 2)), (randn(2, 4, 17), randn(3, 4, 2))
    spec, kinds = check_written(
        tmp_path / "m.mlmodel", settled(Layers()), *inputs, ranges=[{2: (8, 64)}], others=[other]
    )
    assert {"convolution", "convolution3d", "pooling", "pooling3d", "batchnorm", "upsample", "padding"} <= set(kinds)
    assert spec.specificationVersion == 5


def test_an_lstm_keeps_its_layer_and_a_gru_is_a_loop(tmp_path):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = nn.LSTM(3, 4), nn.GRU(4, 2)

        def forward(self, x):
            steps, states = self.lstm(x)
            return self.gru(steps)[0], states

    _, kinds = check_written(tmp_path / "m.mlmodel", Recurrent(), randn(10, 2, 3))
    assert {"uniDirectionalLSTM", "loop"} <= set(kinds)


def test_integers_scalars_and_control_flow(tmp_path):
    def model(x, places):
        whole = (x * 3).long()
        chosen = torch.cond(x.sum() > 0, lambda: x.exp(), lambda: x.flip(1) - 1)
        return (
            whole % 3,
            (x.relu()).log(),
            x[:, places[0]],
            x[places].max(),
            chosen,
            x.topk(2).values,
            (whole > 0).any(),
        )

    inputs, other = (randn(3, 5).abs(), torch.tensor([2, -1])), (-randn(3, 9).abs() + 0.2, torch.tensor([0, 1]))
    _, kinds = check_written(tmp_path / "m.mlmodel", model, *inputs, ranges=[{1: (3, 16)}], others=[other])
    assert "branch" in kinds


def test_the_command_and_the_targets(tmp_path):
    path = tmp_path / "m.mlmodel"
    assert "NeuralNetwork for iOS 13" in cli("convert", EXAMPLE, "-o", path, "--target", "ios13").stdout
    assert "Format: Core ML (NeuralNetwork)" in cli("inspect", path).stdout
    transom.convert(EXAMPLE, minimum_deployment_target=transom.target.iOS14, verify=False).save(path)
    assert layers_of(path)[0].specificationVersion == 5
    for flags in ["--target", "ios16"], ["--precision", "fp16"]:
        assert "use ML Program" in cli("convert", EXAMPLE, "-o", path, *flags, status=1).stderr


def test_what_it_cannot_hold_is_refused_with_advice(tmp_path):
    source = save(tmp_path / "m.pt2", lambda x, w: F.conv_transpose1d(x, w), randn(1, 2, 4), randn(2, 2, 3))
    error = cli("convert", source, "-o", tmp_path / "m.mlmodel", status=1).stderr
    assert "conv_transpose1d" in error
    assert "Use ML Program" in error
    assert not (tmp_path / "m.mlmodel").exists()


def builder(shape, outputs=("y",), exact=True):
    described = [(name, None) for name in outputs]
    return NeuralNetworkBuilder([("x", datatypes.Array(*shape))], described, disable_rank5_shape_mapping=exact)


def saved(spec, folder):
    (folder / "m.mlmodel").write_bytes(spec.SerializeToString())
    return folder / "m.mlmodel"


def add_batch_norm(network, source):
    ones = np.ones(28)
    network.add_batchnorm("bn1", 28, ones, ones, ones, ones, source, "y")


@pytest.mark.parametrize("shape", [(30, 1, 28), (30, 1, 28, 5)])
def test_a_batch_norm_without_its_channels_on_axis_minus_3_is_flagged(shape, tmp_path):
    network = builder(shape)
    network.add_squeeze("squeeze", "x", "squeezed", axes=[1])
    add_batch_norm(network, "squeezed")
    path = saved(network.spec, tmp_path)
    (broken,) = json.loads(cli("inspect", path, "--json").stdout)["broken_rules"]
    assert broken.startswith('device rule 76: batchnorm "bn1"')
    assert f"of rank {len(shape) - 1}" in broken
    with pytest.raises(transom.Error, match="device rule 76"):
        transom.load(path)


def nearest_with_fractions(network):
    network.add_upsample("up", 2, 2, "x", "y").upsample.fractionalScalingFactor.extend([1.5, 1.5])


def two_precisions(network):
    layer = network.add_inner_product("fc", np.ones((1, 2)), None, 2, 1, False, "x", "y")
    layer.innerProduct.weights.float16Value = b"\0" * 4


@pytest.mark.parametrize(
    ("rule", "exact", "add"),
    [
        (71, False, lambda network: network.add_floor("floor", "x", "y")),
        (73, True, lambda network: network.add_floor("floor", "missing", "y")),
        (74, True, lambda network: network.add_load_constant_nd("c", "y", np.ones(1), [1]).loadConstantND.shape.pop()),
        (75, True, lambda network: network.add_pooling("pool", 1, 1, 1, 1, "MAX", "VALID", "x", "y")),
        (80, True, lambda network: network.add_padding("pad", input_name="x", output_name="y").padding.Clear()),
        (81, True, nearest_with_fractions),
        (82, True, two_precisions),
    ],
)
def test_other_rules(rule, exact, add, tmp_path):
    network = builder((1, 2, 2), exact=exact)
    add(network)
    assert f"device rule {rule}:" in cli("inspect", saved(network.spec, tmp_path), status=int(rule == 73)).stdout


@pytest.mark.parametrize(
    ("field", "name"),
    [("pipeline", "the pipeline has no models"), ("treeEnsembleClassifier", "a tree ensemble classifier")],
)
def test_other_kinds_of_model_are_refused_by_name(field, name, tmp_path):
    spec = Model_pb2.Model(specificationVersion=1)
    getattr(spec, field).SetInParent()
    assert name in cli("inspect", saved(spec, tmp_path), status=1).stderr


def test_the_layers_of_the_old_mapping_of_ranks(tmp_path):
    x, scale, weight = RANDOM.random((4, 2, 3), np.float32), RANDOM.random(4), RANDOM.random((5, 24))
    network = builder(x.shape, ["dense", "permuted", "reshaped", "logs", "cosine", "mean"], exact=False)
    network.add_scale("scale", scale, None, False, "x", "scaled", shape_scale=[4])
    network.add_flatten("flatten", 1, "scaled", "flat")
    network.add_inner_product("dense", weight, None, 24, 5, False, "flat", "dense")
    network.add_permute("permute", (0, 3, 1, 2), "x", "permuted")
    network.add_reshape("reshape", "x", "reshaped", (2, 3, 4), 1)
    network.add_reduce("logs", "x", "logs", "HW", "logsum", 0.5)
    network.add_flatten("plain", 0, "x", "plain")
    network.add_elementwise("cosine", ["flat", "plain"], "cosine", "COS")
    network.add_elementwise("mean", ["x", "scaled"], "mean", "AVE")

    scaled = x * scale[:, None, None]
    flat = scaled.transpose(1, 2, 0).ravel()
    expected = [
        (weight @ flat).reshape(5, 1, 1),
        x.transpose(2, 0, 1),
        x.transpose(1, 2, 0).reshape(3, 4, 2).transpose(2, 0, 1),
        np.log(x + 0.5).sum((1, 2), keepdims=True),
        np.full((1, 1, 1), flat @ x.ravel() / np.linalg.norm(flat) / np.linalg.norm(x)),
        (x + scaled) / 2,
    ]
    assert_close(transom_runner(saved(network.spec, tmp_path))([x]), [array[None, None] for array in expected])


def test_a_counted_loop_with_a_condition(tmp_path):
    network = builder((1,))
    network.add_copy("start", "x", "y")
    loop = network.add_loop("loop", max_iterations=4).loop
    loop.conditionVar = "small"
    NeuralNetworkBuilder(nn_spec=loop.conditionNetwork).add_less_than("small", ["y"], "small", alpha=100)
    body = NeuralNetworkBuilder(nn_spec=loop.bodyNetwork)
    body.add_elementwise("triple", ["y"], "tripled", "MULTIPLY", 3)
    body.add_copy("next", "tripled", "y")
    run = transom_runner(saved(network.spec, tmp_path))
    assert [run([np.float32([start])])[0].item() for start in (1, 20, 100)] == [81, 180, 100]


@pytest.mark.parametrize(("bits", "mode"), [(16, "linear"), (8, "linear"), (3, "linear"), (5, "table")])
def test_quantized_weights_are_what_apple_dequantizes(bits, mode, tmp_path):
    network = builder((1, 6, 2, 2))
    weight = RANDOM.standard_normal((2, 2, 6, 5))
    network.add_convolution("up", 6, 5, 2, 2, 1, 1, "valid", 1, weight, None, False, True, None, "x", "y")
    x = RANDOM.random((1, 6, 2, 2), np.float32)
    spec = quantization_utils._quantize_spec_weights(network.spec, bits, QUANTIZATION_MODES[mode])
    actual = transom_runner(saved(spec, tmp_path))([x])

    stored = spec.neuralNetwork.layers[0].convolution.weights
    if bits != 16:
        quantization_utils._dequantize_wp(stored, (6, 5, 2, 2), axis=1)
    values = np.frombuffer(stored.float16Value, np.float16) if bits == 16 else stored.floatValue
    dense = torch.tensor(np.float32(values)).reshape(6, 5, 2, 2)
    assert_close(actual, [F.conv_transpose2d(torch.tensor(x), dense).numpy()])
