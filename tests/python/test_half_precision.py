"""Float16 at default settings: right on inputs that the conversion did not see, and without needless float32."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import transom
from support import Function, cli, mil_ops, run_torch, save


class Sandwich(nn.Module):
    """A function between two layers, where a float32 op would cut the model in two."""

    def __init__(self, function):
        super().__init__()
        self.stem, self.risky, self.head = nn.Linear(64, 64, bias=False), Function(function), nn.Linear(64, 64)
        self.eval()

    def forward(self, x):
        return self.head(self.risky(self.stem(x)))


def flexible(*shape):
    return transom.TensorType(shape=[transom.RangeDim(*size) if isinstance(size, tuple) else size for size in shape])


def assert_right(converted, model, *inputs, tolerance=0.01):
    results = converted.predict(dict(zip(converted.input_names, inputs, strict=True))).values()
    for actual, expected in zip(results, run_torch(model, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def reasons(converted):
    return {op.reason for op in converted.report.kept_in_fp32}


def half_ops(model, folder):
    model.save(folder / "m.mlpackage")
    return {op.op_type for op in mil_ops(folder / "m.mlpackage") if op.outputs[0].dtype.__name__ == "fp16"} - {"cast"}


def rms_norm(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-12).rsqrt()


SAFE_FORMS = {
    "rms": rms_norm,
    "rms op": lambda x: F.rms_norm(x, (64,), eps=1e-6),
    "across rows": lambda x: x / (x.pow(2).mean(0, keepdim=True) + 1e-6).sqrt(),
    "unit": lambda x: F.normalize(x, dim=-1),
    "deviation": lambda x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 1e-6).sqrt(),
    "cosine": lambda x: F.cosine_similarity(x, x.flip(0))[:, None].expand_as(x),
    "cosine by hand": lambda x: ((x * x.flip(0)).sum(1) / (x.norm(dim=1) * x.flip(0).norm(dim=1)))[:, None].expand_as(
        x
    ),
    "gelu by hand": lambda x: 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3))),
    "scaled activations": lambda x: F.layer_norm(F.silu(x * 300) + torch.sigmoid(x * 300), (64,)),
}


@pytest.mark.parametrize("target", ["mlprogram", "onnx"])
@pytest.mark.parametrize("function", SAFE_FORMS.values(), ids=SAFE_FORMS)
def test_a_safe_form_needs_no_float32(function, target):
    model = Sandwich(function)
    options = {"convert_to": target, "compute_precision": transom.precision.FLOAT16}
    converted = transom.convert(model, example_inputs=randn(8, 64), **options)
    assert converted.report.kept_in_fp32 == ()
    assert converted.report.float16.weights == 1
    for gain in (0.02, 1, 150):
        assert_right(converted, model, gain * randn(8, 64))


def test_a_sum_is_safe_beyond_the_sizes_that_ran():
    model = Sandwich(lambda x: (x + 20).sum(0, keepdim=True) / x.shape[0])
    converted = transom.convert(model, inputs=[flexible((1, 4_000_000, 8), 64)])
    assert all(check.sizes != "size0 = 4000000" for check in converted.report.checks)
    assert_right(converted, model, randn(1_500_000, 64))


def test_a_large_spectrum_stays_finite():
    def sharpen(x):
        return torch.fft.irfft2(torch.fft.rfft2(x) * 2, s=x.shape[-2:])

    converted = transom.convert(Function(sharpen), inputs=[flexible((8, 600, 32), (8, 600, 32))])
    assert_right(converted, sharpen, 255 * torch.rand(600, 400))


@pytest.mark.parametrize("hidden", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_a_query_that_sees_no_key_gets_what_it_does_in_pytorch(hidden, tmp_path):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.project, self.out = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 96)), nn.Linear(32, 32)

        def forward(self, x, mask):
            query, key, value = self.project(x).chunk(3, -1)
            future = torch.ones(6, 6).triu(1) * hidden
            return self.out((query @ key.T + future + (1 - mask) * hidden).softmax(-1) @ value)

    model = Attention().eval()
    converted = transom.convert(model, example_inputs=(randn(6, 32), torch.ones(6)))
    assert {"softmax", "matmul", "linear"} <= half_ops(converted, tmp_path)
    assert_right(converted, model, randn(6, 32), torch.tensor([0.0, 0, 1, 1, 1, 1]))


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (torch.sin, 900 + randn(50), "angle"),
        (lambda x: x.square().clamp(min=1e-12).log(), 1e-5 * randn(50), "logarithm"),
        (lambda x: (x * 1e-9).tanh(), randn(50), "underflow"),
        (lambda x: (x * 3).floor(), 300 * randn(50), "coordinate"),
        (lambda x: (x > 0.3).float(), 0.3 + 1e-5 * randn(50), "decision"),
        (lambda x: x.exp(), 20 + randn(50), "overflow"),
    ],
)
def test_a_rule_covers_what_the_sample_does_not_show(function, x, reason):
    converted = transom.convert(Function(function), example_inputs=torch.rand(50) + 0.5)
    assert reason in reasons(converted)
    assert_right(converted, function, x)


def test_large_whole_numbers_stay_exact_beside_floats():
    def model(x, ids):
        return torch.cat([x.tanh(), ids.float()], 1)

    converted = transom.convert(Function(model), example_inputs=(randn(4, 3), torch.arange(4)[:, None]))
    (result,) = converted.predict(
        dict(zip(converted.input_names, [randn(4, 3), np.full((4, 1), 30001)], strict=True))
    ).values()
    assert result[:, 3].tolist() == [30001] * 4


def test_a_row_of_a_table_that_the_sample_misses():
    table = nn.Embedding(3000, 32)
    table.weight.data[1234] *= 300
    model = nn.Sequential(table, Function(lambda x: x.square().sum(-1))).eval()
    assert_right(transom.convert(model, example_inputs=torch.arange(8)), model, torch.arange(1230, 1238))


def test_calibration_keeps_the_ops_that_drift_and_not_the_weights():
    def naive_variance(x):
        return x.tanh() * ((x + 40).square().mean(-1, keepdim=True) - (x + 40).mean(-1, keepdim=True).square())

    model, x = Sandwich(naive_variance), randn(4, 64)
    converted = transom.convert(model, example_inputs=x)
    assert "drift" in reasons(converted)
    assert {op.module for op in converted.report.kept_in_fp32} == {"model.risky"}
    assert_right(converted, model, x)


def test_what_the_source_casts_up_stays_up():
    model = Sandwich(lambda x: x.float().cumsum(1).half()).half()
    converted = transom.convert(model, example_inputs=randn(4, 64).half())
    assert [(op.op, op.reason) for op in converted.report.kept_in_fp32] == [("aten.cumsum", "source")]


def test_a_bfloat16_source_gets_the_same_care():
    model = Sandwich(lambda x: rms_norm(300 * x)).bfloat16()
    converted = transom.convert(model, example_inputs=randn(4, 64).bfloat16())
    assert converted.report.float16.weights == 1
    assert_right(converted, model.float(), 20 * randn(4, 64))


def test_both_sides_of_a_branch_are_float16():
    model = Sandwich(lambda x: x)
    model.forward = lambda x: model.stem(x).relu() if x.shape[0] > 4 else model.head(x).tanh()
    converted = transom.convert(model, inputs=[flexible((2, 16, 8), 64)])
    assert converted.report.float16.weights == 1
    assert_right(converted, model, randn(3, 64))


def test_ops_and_modules_can_be_selected(tmp_path):
    model, x = Sandwich(lambda x: rms_norm(x).relu()), randn(4, 64)
    precision = transom.transform.FP16ComputePrecision(op_selector=lambda op: op.op_type not in ("linear", "rsqrt"))
    converted = transom.convert(model, example_inputs=x, compute_precision=precision)
    assert [op.reason for op in converted.report.kept_in_fp32] == ["selected"] * 3
    assert half_ops(converted, tmp_path) == {"relu"}
    converted = transom.convert(model, example_inputs=x, keep_fp32=["head"])
    assert [op.module for op in converted.report.kept_in_fp32] == ["model.head"]
    assert converted.report.float16.weights == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["hea", "conv", "stem.weight", ""])
def test_a_selection_that_matches_nothing_is_refused(name, tmp_path):
    source = save(tmp_path / "m.pt2", Sandwich(torch.relu), randn(4, 64))
    message = cli("convert", source, "-o", tmp_path / "m.mlpackage", "--keep-fp32", name, status=1).stderr
    assert "matches nothing" in message
    assert "linear, relu" in message


def test_an_lstm_gets_the_first_version_that_has_it_in_fp16(tmp_path):
    model = transom.convert(nn.LSTM(128, 128).eval(), example_inputs=randn(3, 1, 128), report=tmp_path / "r.html")
    assert "iOS 17" in model.report.target
    assert "lstm" in half_ops(model, tmp_path)
    page = (tmp_path / "r.html").read_text()
    assert "f16[512, 128]" in page
    assert "computed in float32" not in page


def standardizing(mean, deviation):
    norm = nn.BatchNorm1d(len(mean))
    norm.running_mean, norm.running_var = mean, deviation**2
    return norm


MEAN, DEVIATION = torch.tensor([1990, 37.7, -122.4, 0]), torch.tensor([20, 0.01, 0.01, 1])
RAW_INPUTS = {
    "by hand": (Function(lambda x: (x - MEAN) / DEVIATION), MEAN + DEVIATION * randn(8, 4)),
    "by a factor": (Function(lambda x: (x - MEAN[1]) * 100), MEAN[1] + 0.01 * randn(8, 4)),
    "by a batch norm": (standardizing(MEAN, DEVIATION), MEAN + DEVIATION * randn(8, 4)),
    "16-bit samples": (Function(lambda x: (x**2 + 1).log()), 10_000 * randn(8, 4)),
}


@pytest.mark.parametrize("name", RAW_INPUTS)
def test_raw_inputs_need_no_sample(name):
    front, x = RAW_INPUTS[name]
    model = nn.Sequential(front, nn.Linear(4, 512), nn.ReLU(), nn.Linear(512, 256)).eval()
    converted = transom.convert(model, inputs=[flexible(8, 4)])
    assert_right(converted, model, x)
    assert converted.report.float16.weights > 0.99


def test_a_gram_matrix_of_bright_pixels_does_not_overflow():
    def gram(x):
        return x.flatten(2) @ x.flatten(2).transpose(1, 2) / x[0].numel()

    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), Function(gram)).eval()
    converted = transom.convert(model, inputs=[flexible(1, 3, (8, 1024), (8, 1024))])
    assert_right(converted, model, 255 * torch.rand(1, 3, 512, 512))


class Stretcher(nn.Module):
    """Repeats each step for as long as a layer predicts, as a voice does."""

    def __init__(self):
        super().__init__()
        self.durations, self.decoder = nn.Linear(64, 64), nn.Linear(64, 64)
        self.eval()

    def forward(self, x):
        ends = (3 * self.durations(x).mean(1).sigmoid()).ceil().cumsum(0)
        frames = torch.arange(ends[-1].long().item()).float()
        return self.decoder(x[(frames[:, None] >= ends).sum(1)])


def test_layers_that_decide_the_size_of_an_output_stay_in_float32():
    model = Stretcher()
    converted = transom.convert(model, inputs=[flexible((1, 2000), 64)], example_inputs=(randn(9, 64),))
    assert_right(converted, model, randn(2000, 64))
    kept = {op.module for op in converted.report.kept_in_fp32 if "linear" in op.op}
    assert [name.rpartition(".")[2] for name in kept] == ["durations"]
