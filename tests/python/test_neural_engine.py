"""The rewrites for the Neural Engine, and the prediction of where a model runs."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from compression_support import judged, relative_error, saved, size_of
from engine_support import WIDTHS, Wrapped, expect_one_region, for_engine, llama, on_tensor, on_text
from language_models import GROUPED, converted_file, expect_likeliest, seeded
from torch import nn

import transom
import transom.optimize.coreml as cto
from support import cli, mil_ops

pytestmark = pytest.mark.filterwarnings("ignore::transom.ConversionWarning")
TARGETS = pytest.mark.parametrize("target", ["mlprogram", "coreai"])
IOS18 = {"minimum_deployment_target": transom.target.iOS18}
HALF = {"compute_precision": transom.precision.FLOAT16}


def seq_first_attention():
    layer = nn.TransformerEncoderLayer(32, 4, 48, norm_first=True)
    return Wrapped(lambda self, x: self.layer(x), layer=layer), (torch.randn(10, 2, 32),)


def waveform_encoder():
    layers = nn.Conv1d(1, 8, 10, 2), nn.GELU(), nn.Conv1d(8, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.MaxPool1d(4)
    return nn.Sequential(nn.Tanh(), *layers, nn.Conv1d(8, 8, 31, padding=15)).eval(), (torch.randn(1, 1, 80000),)


def vocoder():
    layers = nn.ConvTranspose1d(8, 8, 16, 8, 4), nn.LeakyReLU(), nn.ConvTranspose1d(8, 4, 4, 2, 1)
    return nn.Sequential(*layers, nn.Conv1d(4, 1, 7, padding=9, dilation=3)).eval(), (torch.randn(1, 8, 2500),)


MODELS = {
    "bert": lambda: on_text(hf.BertModel(hf.BertConfig(vocab_size=300, **WIDTHS), add_pooling_layer=False), batch=2),
    "llama": llama,
    "vit": lambda: on_tensor(hf.ViTModel(hf.ViTConfig(image_size=64, patch_size=32, **WIDTHS)), 1, 3, 64, 64),
    "seq-first attention": seq_first_attention,
    "waveform encoder": waveform_encoder,
    "vocoder": vocoder,
}


@TARGETS
@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_one_region_of_convolutions(name, target, tmp_path):
    model, inputs = MODELS[name]()
    converted = for_engine(model, inputs, convert_to=target)
    expect_one_region(converted.report.placement)
    assert converted.report.placement.regions == 1
    assert any(check.kind == "simulated Neural Engine" for check in converted.report.checks)
    assert relative_error(judged(saved(converted, tmp_path), *inputs), model(*inputs)) < 0.01


def test_attention_has_apples_form_and_transposes_cancel(tmp_path):
    ops = mil_ops(saved(for_engine(*llama(), **IOS18), tmp_path))
    counts, layers, heads, key_heads = Counter(op.op_type for op in ops), 2, 4, 2
    assert counts["einsum"] == 2 * layers * heads
    assert not counts.keys() & {"linear", "matmul", "scaled_dot_product_attention"}
    assert all(op.axis.val == 1 and op.x.shape == (1, 32, 1, 32) for op in ops if op.op_type == "softmax")
    assert all(op.x.shape[2:] == (1, 32) for op in ops if op.op_type == "conv")
    first_layer = next(i for i, op in enumerate(ops) if op.op_type == "conv")
    assert sum(op.op_type == "transpose" and op.x.rank == 4 for op in ops[first_layer:]) <= layers * key_heads + 3
    assert not any(op.op_type in ("gather", "cast") for op in ops[first_layer:-1])


def test_masks_are_finite(tmp_path):
    selects = [op for op in mil_ops(saved(for_engine(*llama()), tmp_path)) if op.op_type == "select"]
    assert any(np.all(op.a.val == -40000) for op in selects if op.a.val is not None)


@TARGETS
def test_a_tied_vocabulary_is_split_and_stored_once(target, tmp_path):
    model, (_, mask) = llama(vocab_size=70000, tie_word_embeddings=True, num_hidden_layers=1)
    inputs = torch.randint(0, 70000, (1, 32), dtype=torch.int32), mask
    converted = for_engine(model, inputs, convert_to=target)
    expect_one_region(converted.report.placement)
    assert size_of(path := saved(converted, tmp_path)) < 1.1 * 2 * sum(p.numel() for p in model.parameters())
    assert relative_error(judged(path, *inputs), model(*inputs)) < 0.01


def random_step(draw, shape):
    """An op that moves or mixes the elements of a tensor of this shape."""
    rank = len(shape)
    axis, order = draw.randrange(rank), draw.sample(range(rank), rank)
    size, part = shape[axis], torch.randn([draw.choice([1, size]) for size in shape])
    factor = next((f for f in (2, 3) if size % f == 0), 1)
    layer, begin = nn.Linear(shape[-1], draw.choice([1, 4, 6])).requires_grad_(False), draw.randrange(size)
    return draw.choice(
        [
            lambda x: x.permute(order),
            lambda x: x.unflatten(axis, (factor, -1)) if rank < 5 else x.flatten(0, 1),
            lambda x: x.flatten(axis - 1, axis) if axis and rank > 2 else x,
            lambda x: x.reshape(shape[::-1]),
            lambda x: x * part + x.mean(axis, keepdim=True),
            lambda x: x + x.flip(axis).softmax(axis),
            lambda x: x[(slice(None),) * axis + (slice(begin, None, 1 + begin % 2),)],
            lambda x: torch.cat([x.tanh(), x], axis),
            lambda x: torch.stack([x, -x], axis) if rank < 5 else x,
            lambda x: F.pad(x, (0, 0) * (rank - 1 - axis) + (1, 2)),
            lambda x: F.layer_norm(x, shape[-1:]) if shape[-1] > 3 else x,
            lambda x: x @ x.transpose(-1, -2) / shape[-1],
            lambda x: (x @ x.transpose(-1, -2)).softmax(-1) @ x,
            lambda x: F.linear(x, layer.weight, layer.bias),
            lambda x: layer.weight @ x.transpose(-1, -2),
        ]
    )


@pytest.mark.parametrize("seed", range(24))
def test_any_chain_of_ops_keeps_its_results(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    x = torch.randn([draw.choice([1, 2, 4, 6]) for _ in range(draw.randint(1, 3))] + [6])
    first, steps = nn.Linear(6, 12), []
    y = first(x)
    for _ in range(10):
        steps.append(random_step(draw, tuple(y.shape)))
        y = steps[-1](y)

    def forward(self, x):
        x = start = self.first(x)
        for step in steps:
            x = step(x)
        return x + 1, start  # A chain may cancel its input.

    report = for_engine(Wrapped(forward, first=first), (x,), convert_to=["mlprogram", "coreai"][seed % 2]).report
    assert max(check.translation_error or 0 for check in report.checks) < 1e-4


def between_layers(function, width=32):
    model = Wrapped(
        lambda self, x: self.last(function(self.first(x.tanh()))), first=nn.Linear(32, 32), last=nn.Linear(width, 32)
    )
    return model, (torch.randn(1, 8, 32),)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.softplus(30 * x),
        lambda x: torch.log(1 + torch.exp(4 * x.clamp(max=2.7))),
        lambda x: 50 * F.gelu(0.05 * x),
        lambda x: (4000 * x).transpose(1, 2)[..., 1:].transpose(1, 2) / 4000,
        lambda x: torch.where((x > 0) & (x < 1) | (x < -1), x, 0),
    ],
    ids=["softplus", "softplus written out", "gelu of small values", "large values shifted", "conditions"],
)
def test_the_rewrites_steer_clear_of_the_engines_faults(function):
    report = for_engine(*between_layers(function)).report
    expect_one_region(report.placement)
    assert next(check.error for check in report.checks if check.kind == "simulated Neural Engine") < 0.01


def test_a_sum_stays_below_what_the_engine_can_hold():
    model = nn.Sequential(nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64), nn.LayerNorm(64)).eval()
    model[1].bias.data += 5
    model[3].weight.data = 700 * torch.randn(64, 1).sign() + 50 * torch.randn(64, 64)
    report = for_engine(model, (torch.randn(4, 64),)).report
    assert report.verified
    assert not report.kept_in_fp32


def test_a_sine_is_kept_from_the_engines_table():
    report = for_engine(*between_layers(torch.sin)).report
    assert [op.op for op in report.kept_in_fp32] == ["aten.sin"]
    assert (report.placement.regions, report.placement.leaves[0].rule) == (2, "P1")


@TARGETS
def test_ranges_become_shapes_that_the_report_names(target):
    model, (ids, mask) = llama()
    types = [transom.TensorType(shape=(1, transom.RangeDim(1, 128, symbol="n")), dtype=np.int32)] * 2
    converted = for_engine(model, (ids, mask), inputs=types, convert_to=target)
    assert any("n = 16; n = 32; n = 64; n = 128" in note for note in converted.report.warnings)
    expect_one_region(converted.report.placement)
    ids, mask = ids.repeat(1, 2), torch.ones(1, 64, dtype=torch.int32)
    (result,) = converted.predict(dict(zip(converted.input_names, (ids, mask), strict=True))).values()
    assert relative_error(result, model(ids, mask)) < 0.01
    with pytest.raises(transom.Error):
        converted.predict(dict(zip(converted.input_names, (ids[:, :40], mask[:, :40]), strict=True)))


@TARGETS
@pytest.mark.parametrize("bits", [4, 8])
def test_compression_keeps_the_forms(bits, target, tmp_path):
    model, inputs = llama(vocab_size=20000, tie_word_embeddings=True)
    samples = [(torch.randint(0, 20000, (1, 32), dtype=torch.int32), inputs[1]) for _ in range(10)]
    converted = for_engine(model, inputs, convert_to=target, weight_bits=bits, samples=samples)
    expect_one_region(converted.report.placement)
    path = saved(converted, tmp_path)
    assert size_of(path) < (bits + 2) / 8 * sum(p.numel() for p in model.parameters())
    assert json.loads(cli("inspect", path, "--json").stdout)["placement"]["chips"][0] == {
        "name": "M1",
        "regions": 1,
        "share": 1,
    }
    if target == "mlprogram":
        assert sum(op.op_type == "einsum" for op in mil_ops(path)) == 16


@TARGETS
def test_a_generating_model_reads_its_prompt_in_chunks(target, tmp_path):
    model = seeded(hf.LlamaConfig(**GROUPED))
    converted = transom.from_pretrained(model, context=150, convert_to=target, optimize_for="neural_engine")
    assert [placement.function for placement in converted.report.placements] == ["prefill", "decode"]
    for placement in converted.report.placements:
        expect_one_region(placement)
    loaded = transom.load(saved(converted, tmp_path))
    for length in (1, 64, 70, 140):
        prompt = torch.randint(0, 300, (length,)).tolist()
        expect_likeliest(model, prompt, loaded.generate(input_ids=prompt, max_new_tokens=4))
    with pytest.raises(transom.Error):
        loaded.predict({"input_ids": np.zeros((1, 64)), "position": [100]}, loaded.make_state())


def test_a_generating_model_is_compressed(tmp_path):
    model = seeded(hf.LlamaConfig(**GROUPED | {"hidden_size": 64}))
    path = converted_file(model, "mlprogram", tmp_path, optimize_for="neural_engine", weight_bits=8, **HALF)
    assert "100% of the work, in 1 region" in cli("inspect", path, "--function", "decode").stdout
    expect_likeliest(model, [5, 6, 7], transom.load(path).generate(input_ids=[5, 6, 7], max_new_tokens=2))


@pytest.mark.parametrize(("target", "unit"), [("mlprogram", None), ("mlprogram", "neural_engine"), ("onnx", None)])
def test_a_generating_models_logits_are_judged_by_their_divergence(target, unit):
    model = seeded(hf.LlamaConfig(**GROUPED | {"hidden_size": 64, "num_hidden_layers": 1}))
    small = transom.from_pretrained(model, context=16, convert_to=target, optimize_for=unit, weight_bits=8)
    assert "nats, limit 0.25" in str(small.report)


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.past = nn.Linear(270, 270), nn.Buffer(torch.zeros(1, 270))

    def forward(self, x):
        return self.layer(self.past.copy_(0.5 * self.past + x))


def in_blocks():
    package = transom.convert(nn.Linear(128, 64).eval(), example_inputs=(torch.randn(2, 128),), **IOS18)
    config = cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block")
    return cto.linear_quantize_weights(package, cto.OptimizationConfig(config))


def with_computed_reshape():
    model = Wrapped(
        lambda self, x: self.last(self.first(x).unflatten(2, (4, 8))), first=nn.Linear(8, 32), last=nn.Linear(8, 8)
    )
    shapes = transom.EnumeratedShapes([(1, 4, 8), (2, 6, 8)])
    return transom.convert(model, inputs=[transom.TensorType(shape=shapes)])


def with_float32_softmax():
    model, inputs = between_layers(lambda x: x.softmax(-1))
    return transom.convert(model, example_inputs=inputs, keep_fp32=["softmax"])


FAILURES = {
    "waveform": (
        lambda: transom.convert(nn.Conv1d(1, 8, 10, 5).eval(), example_inputs=(torch.randn(1, 1, 240000),)),
        ["P4", "240000", "Split the input"],
    ),
    "state": (
        lambda: transom.convert(
            Cached().eval(),
            example_inputs=(torch.randn(1, 270),),
            states=[transom.StateType(transom.TensorType(shape=(1, 270)), "past")],
        ),
        ["P11", "270 wide", "multiple of 32"],
    ),
    "softmax": (with_float32_softmax, ["P1", "float32", "softmax", "2 regions", "Convert in float16"]),
    "blocks": (in_blocks, ["P12", "blockwise", "palettes"]),
    "reshape": (with_computed_reshape, ["P3", "computed shape", "Fix the input's shape"]),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_published_failure_is_flagged_with_its_cure(name, tmp_path):
    make, words = FAILURES[name]
    text = cli("inspect", saved(make(), tmp_path)).stdout
    assert [word for word in ("predicted", *words) if word not in text] == []


@TARGETS
def test_what_leaves_has_its_module_and_line(target, tmp_path):
    block, inputs = between_layers(lambda x: x.softmax(-1))
    page = tmp_path / "page.html"
    options = {"keep_fp32": ["softmax"], "convert_to": target, "report": page}
    report = transom.convert(nn.Sequential(block).eval(), example_inputs=inputs, **options).report
    first = report.placement.leaves[0]
    assert (first.rule, first.module, first.op, first.matters) == ("P1", "model.0", "aten.softmax", True)
    assert ".py:" in first.line
    assert first.cure in str(report)
    assert "A prediction" in page.read_text()


def test_generations_differ():
    model, inputs = between_layers(lambda x: F.pad(x, (1, 1), mode="reflect"), 34)
    placement = transom.convert(model, example_inputs=inputs).report.placement
    assert [chip.regions for chip in placement.chips] == [2, 1, 1, 1]
    assert (placement.leaves[0].rule, placement.leaves[0].chips) == ("P8", "M1")


def test_the_gpu_gets_fused_attention(tmp_path):
    model, inputs = llama()
    ops = mil_ops(saved(transom.convert(model, example_inputs=inputs, optimize_for="gpu"), tmp_path))
    assert sum(op.op_type == "scaled_dot_product_attention" for op in ops) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"convert_to": "onnx"}, "no forms for a unit"),
        ({"compute_precision": transom.precision.FLOAT32}, "only computes"),
    ],
)
def test_a_unit_that_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(transom.Error, match=message):
        for_engine(*between_layers(torch.relu), **options)
