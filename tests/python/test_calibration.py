"""`transom.compress`, judged by ONNX Runtime, coremltools' loader and Apple's Core AI interpreter."""

import io
import json

import coremltools as ct
import numpy as np
import onnx
import pytest
import torch
from compression_support import SUFFIXES, judged, op_counts, relative_error, saved, size_of
from torch import nn

import transom
import transom.optimize.coreml as cto
from support import cli
from transom.models.neural_network import quantization_utils

pytestmark = pytest.mark.filterwarnings("ignore::transom.ConversionWarning")
TARGETS = pytest.mark.parametrize("target", SUFFIXES)


def perceptron():
    return nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 256)).eval().requires_grad_(False)


def correlated(count):
    """Like real activations, they lie mostly in a few directions."""
    mixing = torch.randn(12, 128, generator=torch.Generator().manual_seed(1))
    return [torch.randn(64, 12) @ mixing + 0.1 * torch.randn(64, 128) for _ in range(count)]


def convert(model, x, target="mlprogram", **options):
    return transom.convert(model, example_inputs=(x,), convert_to=target, **options)


@TARGETS
@pytest.mark.parametrize(
    ("bits", "palettes", "limit"),
    [(2, False, 0.16), (3, True, 0.08), (4, False, 0.035), (6, False, 0.01), (8, False, 0.004)],
)
def test_weights(bits, palettes, limit, target, tmp_path):
    model, (x, *samples) = perceptron(), correlated(21)
    small = transom.compress(convert(model, x, target), samples=samples, weight_bits=bits, palettes=palettes)
    path = saved(small, tmp_path)
    error = relative_error(judged(path, x), model(x))
    assert error < limit and error == pytest.approx(*small.report.output_errors.values(), rel=0.2, abs=0.002)
    assert 8 * size_of(path) / (512 * 384) < bits + 1.3 and small.report.bytes_after == size_of(path)
    assert {weight.bits for weight in small.report.weights} == {bits}


@pytest.mark.parametrize(("source", "target"), [("mlprogram", "coreai"), ("coreai", "onnx"), ("onnx", "mlprogram")])
@pytest.mark.parametrize("goal", [{"weight_bits": 4}, {"weight_bits": 3, "palettes": True}, {"activation_bits": 8}])
def test_a_compressed_model_converts_at_its_size(goal, source, target, tmp_path):
    x, *samples = correlated(6)
    small = saved(transom.compress(convert(perceptron(), x, source), samples=samples, **goal), tmp_path)
    path = saved(convert(small, x, target), tmp_path)
    assert size_of(path) < 1.15 * size_of(small)
    assert relative_error(judged(path, x), judged(small, x)) < 0.02


def test_calibration_beats_rounding():
    model, (x, *samples) = perceptron(), correlated(21)
    plain = convert(model, x, minimum_deployment_target=transom.target.iOS18)
    config = cto.OptimizationConfig(cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block"))
    errors = [
        relative_error(*small.predict({plain.input_names[0]: x}).values(), model(x))
        for small in (
            cto.linear_quantize_weights(plain, config),
            transom.compress(plain, weight_bits=4),
            transom.compress(plain, samples=samples, weight_bits=4),
        )
    ]
    assert errors[1] < 0.9 * errors[0] and errors[2] < 0.4 * errors[0]


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(2000, 64), nn.LayerNorm(64)
        self.experts = nn.Parameter(torch.randn(2, 64, 64) / 8)
        self.table.weight.data /= 3

    def forward(self, ids):
        return self.norm((self.table(ids)[:, None] @ self.experts).sum(1)) @ self.table.weight.T


@TARGETS
def test_a_tied_table_is_stored_once_and_judged_by_its_divergence(target, tmp_path):
    model, (ids, *samples) = Language().eval(), torch.randint(2000, (11, 1, 64))
    small = transom.compress(convert(model, ids, target), samples=samples, weight_bits=4)
    path = saved(small, tmp_path)
    assert size_of(path) < 0.7 * 64 * 2128
    actual, expected = torch.tensor(judged(path, ids)).log_softmax(-1), model(ids).detach().log_softmax(-1)
    divergence = float((expected.exp() * (expected - actual)).sum(-1).mean())
    assert divergence == pytest.approx(*small.report.divergences.values(), rel=0.3)
    assert "nats, limit 0.25" in str(small.report)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 32, 3, stride=2, padding=1), nn.Conv2d(32, 32, 3, padding=1)
        self.third, self.up = nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.ConvTranspose2d(32, 8, 2, 2)
        self.second.weight.data[0] *= 20

    def forward(self, x):
        x = self.first(x).relu()
        return self.up((x + self.third(self.second(x).relu())).relu())


@TARGETS
def test_activations_of_convolutions(target, tmp_path):
    model, (x, *samples) = Block().eval(), torch.randn(11, 1, 3, 16, 16)
    small = transom.compress(convert(model, x, target), samples=samples, weight_bits=8, activation_bits=8)
    path = saved(small, tmp_path)
    assert relative_error(judged(path, x), model(x)) < 0.05
    assert small.report.quantized_activations == 5 and op_counts(path)["QuantizeLinear"] > 0


def test_outliers_move_into_the_weights():
    model = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 128)).eval()
    model[0].weight.data[:2], model[1].weight.data[:, :2] = 60, model[1].weight.data[:, :2] / 60
    x, *samples = torch.randn(11, 64, 128)
    small = transom.compress(convert(model, x), samples=samples, activation_bits=8)
    # With one scale for the channels as they are, the error is 0.4.
    assert relative_error(*small.predict({small.input_names[0]: x}).values(), model(x)) < 0.04


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.loud, self.faint = nn.Linear(128, 256), nn.Linear(128, 256)

    def forward(self, x):
        return self.loud(x) + 0.01 * self.faint(x).tanh()


def test_a_budget_spends_its_bits_where_they_matter(tmp_path):
    model, (x, *samples) = Branches().eval(), torch.randn(11, 64, 128)
    plain = convert(model, x)
    loose, tight = (
        transom.compress(plain, samples=samples, max_error=limit, report=tmp_path / "page.html")
        for limit in (0.1, 0.01)
    )
    assert [sorted(weight.bits for weight in small.report.weights) for small in (loose, tight)] == [[2, 4], [2, 8]]
    assert relative_error(*tight.predict({plain.input_names[0]: x}).values(), model(x)) < 0.01
    assert (tmp_path / "page.html").read_text().count("<circle") == 10
    assert sorted(weight.bits for weight in transom.compress(plain, samples=samples, weight_bits=5).report.weights) == [
        4,
        6,
    ]


def test_a_result_beyond_the_limit_is_refused(tmp_path):
    x, *samples = torch.randn(6, 64, 128)
    plain = convert(perceptron(), x)
    with pytest.raises(transom.VerificationError, match=r"beyond its limit[\s\S]*limit 0\.2"):
        transom.compress(plain, samples=samples, weight_bits=2)
    assert (
        max(transom.compress(plain, samples=samples, weight_bits=2, max_error=0.9).report.output_errors.values()) > 0.2
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "say how far"),
        ({"weight_bits": 1}, "from 2 to 8"),
        ({"activation_bits": 4}, "have 8 bits"),
        ({"max_error": 0.1}, "two different samples"),
        ({"activation_bits": 8, "samples": [np.ones((64, 128))] * 9}, "two different samples"),
        ({"weight_bits": 4, "samples": [np.ones((64, 128)), np.ones((64, 5))]}, "sample 2: .*must be"),
        ({"weight_bits": 4, "samples": [np.full((64, 128), np.nan), np.ones((64, 128))]}, "not finite"),
        ({"max_error": 1e-9, "samples": correlated(3)}, "no layer can be compressed"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(transom.Error, match=message):
        transom.compress(convert(perceptron(), torch.randn(64, 128), verify=False), **arguments)


def test_the_description_and_the_sizes_are_kept(tmp_path):
    x, *samples = correlated(6)
    inputs = [transom.TensorType("x", (transom.RangeDim(1, 99, 64), 128))]
    plain = convert(perceptron(), x, inputs=inputs, metadata={"licence": "own"})
    plain.author, plain.input_description["x"] = "Someone", "Features"
    small = transom.load(
        saved(transom.compress(plain, samples=[{"x": each[:9]} for each in samples], weight_bits=4), tmp_path)
    )
    assert (small.author, small.input_description["x"], small.metadata["licence"]) == ("Someone", "Features", "own")
    assert [result.shape for result in small.predict({"x": torch.randn(99, 128)}).values()] == [(99, 256)]

    file = onnx.load(saved(convert(perceptron(), x, "onnx", opset=15), tmp_path))
    file.doc_string = "About"
    onnx.save(file, tmp_path / "about.onnx")
    small = onnx.load(saved(transom.compress(tmp_path / "about.onnx", weight_bits=8), tmp_path))
    assert (small.doc_string, small.opset_import[0].version) == ("About", 15)


def test_as_an_option_of_convert_and_on_the_command_line(tmp_path):
    model, (x, *samples) = perceptron(), correlated(8)
    small = convert(model, x, samples=[(each,) for each in samples], weight_bits=4)
    assert small.report.verified and "iOS 18" in small.report.target and small.report.compression.weights[0].bits == 4
    with pytest.raises(transom.Error, match="needs Core ML for iOS 18"):
        convert(model, x, weight_bits=4, minimum_deployment_target=transom.target.iOS16)

    (folder := tmp_path / "samples").mkdir()
    for number, sample in enumerate(samples):
        np.save(folder / f"{number}.npy", sample.numpy())
    source = saved(convert(model, x, "onnx"), tmp_path)
    result = cli("compress", source, "-o", tmp_path / "small.onnx", "--samples", folder, "--weight-bits", 4, "--json")
    assert json.loads(result.stdout)["bytes_before"] == size_of(source)
    assert (
        "Then compressed"
        in cli("convert", source, "-o", tmp_path / "m.aimodel", "--samples", folder, "--max-error", 0.05).stdout
    )
    cli(
        "compress",
        source,
        "-o",
        tmp_path / "bad.onnx",
        "--samples",
        folder,
        "--weight-bits",
        2,
        "--max-error",
        0.01,
        status=3,
    )
    assert not (tmp_path / "bad.onnx").exists()


def test_activations_in_coremltools_spelling(tmp_path):
    model, (x, *samples) = perceptron(), correlated(6)
    plain = convert(model, x, inputs=[transom.TensorType("x")])
    first = next(iter(cto.get_weights_metadata(plain).values()))
    assert first.val.shape == (512, 128) and first.child_ops[0].op_type == "linear"
    config = cto.OptimizationConfig.from_yaml(
        io.StringIO(
            "config_type: OpLinearQuantizerConfig\nglobal_config: {}\n"
            f"op_name_configs: {{{first.child_ops[0].name}: null}}"
        )
    )
    rounded = cto.linear_quantize_activations(plain, config, [{"x": each} for each in samples])
    path = saved(cto.linear_quantize_weights(rounded, cto.OptimizationConfig(cto.OpLinearQuantizerConfig())), tmp_path)
    assert op_counts(path)["QuantizeLinear"] == 1 and op_counts(path)["constexpr_affine_dequantize"] == 2
    assert relative_error(judged(path, x), model(x)) < 0.03


PRUNE = cto.prune_weights, cto.OpMagnitudePrunerConfig(target_sparsity=0.75)
QUANTIZE = cto.linear_quantize_weights, cto.OpLinearQuantizerConfig()
PALETTIZE = cto.palettize_weights, cto.OpPalettizerConfig(nbits=4)
SCALED = cto.palettize_weights, cto.OpPalettizerConfig(nbits=4, enable_per_channel_scale=True)
VECTORS = (
    cto.palettize_weights,
    cto.OpPalettizerConfig(nbits=6, cluster_dim=2, granularity="per_grouped_channel", group_size=128),
)
TABLES = cto.linear_quantize_weights, cto.OpLinearQuantizerConfig(granularity="per_tensor", weight_threshold=0)


@pytest.mark.parametrize(
    ("steps", "bits", "limit"),
    [
        ([PRUNE, QUANTIZE], 3, 0.01),
        ([QUANTIZE, PRUNE], 3, 0.8),
        ([PRUNE, PALETTIZE], 2, 0.03),
        ([PALETTIZE, PRUNE], 2, 0.8),
        ([PRUNE, SCALED], 2, 0.03),
        ([PALETTIZE, TABLES], 4, 0.01),
        ([SCALED], 4, 0.1),
        ([VECTORS], 3, 0.2),
    ],
)
def test_joint_forms_are_read_alike_by_coremltools(steps, bits, limit, tmp_path):
    model = convert(perceptron(), torch.randn(4, 128), minimum_deployment_target=transom.target.iOS18)
    for number, (call, config) in enumerate(steps):
        before, model = model, call(model, cto.OptimizationConfig(config), joint_compression=number > 0)
    path = saved(model, tmp_path)
    assert 8 * size_of(path) / (512 * 384) < bits + 0.5
    theirs = ct.optimize.coreml.get_weights_metadata(
        ct.optimize.coreml.decompress_weights(ct.models.MLModel(str(path), skip_model_load=True))
    )
    weights = [
        [entry.val for entry in listed.values()]
        for listed in (cto.get_weights_metadata(before), cto.get_weights_metadata(model), theirs)
    ]
    for old, ours, apples in zip(*weights, strict=True):
        assert relative_error(ours, old) < limit and relative_error(ours, apples) < 1e-3


@pytest.mark.parametrize(
    ("bits", "mode", "limit"),
    [
        (16, "linear", 1e-3),
        (8, "linear", 0.01),
        (5, "linear_symmetric", 0.06),
        (5, "kmeans", 0.06),
        (7, "linear_lut", 0.02),
    ],
)
def test_neural_network_weights(bits, mode, limit, tmp_path):
    model, x = perceptron(), torch.randn(4, 128)
    small = quantization_utils.quantize_weights(convert(model, x, "neuralnetwork"), bits, mode)
    path = saved(small, tmp_path)
    assert 8 * size_of(path) / (512 * 384) < bits + 0.4
    assert relative_error(*small.predict({small.input_names[0]: x}).values(), model(x)) < limit
    spec = ct.utils.load_spec(str(path))
    if bits < 16:
        ct.models.neural_network.quantization_utils._dequantize_nn_spec(spec.neuralNetwork)
    ct.utils.save_spec(spec, str(tmp_path / "plain.mlmodel"))
    assert (
        relative_error(*transom.load(tmp_path / "plain.mlmodel").predict({small.input_names[0]: x}).values(), model(x))
        < limit
    )
