"""`convert` on live PyTorch models."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn, randn

import transom
from support import Function, assert_close, export, onnxruntime_runner, run_torch


def flexible(*shape, name=None, dtype=None):
    sizes = [transom.RangeDim(1, 32, default=4, symbol=size) if isinstance(size, str) else size for size in shape]
    return transom.TensorType(name=name, shape=sizes, dtype=dtype)


def convert(model, **options):
    return transom.convert(model.eval(), convert_to="onnx", **options)


class Cache:
    def __init__(self, keys):
        self.keys, self.length = keys, 7


@dataclass
class Result:
    logits: torch.Tensor
    loss: torch.Tensor | None
    states: tuple
    cache: Cache


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 3)

    def forward(self, ids, extra=None, scale=1):
        x = self.embedding(ids) * scale
        x = x if extra is None else x * extra["mask"][..., None]
        return Result(x.sum(-1), None, (x, -x), Cache(x * 2))


def test_nested_and_keyword_arguments_and_results_get_names():
    examples = {"ids": torch.tensor([[1, 9, 3]]), "scale": 2, "extra": {"mask": torch.ones(1, 3)}}
    model = convert(Encoder(), example_inputs=examples, inputs=[flexible("B", "T"), flexible("B", "T")])
    assert model.input_names == ["ids", "extra_mask"]
    assert model.output_names == ["logits", "states_0", "states_1", "cache_keys"]
    assert model.report.capture == "export"
    assert "Captured with torch.export" in str(model.report)
    assert {(check.reference, check.outcome) for check in model.report.checks} == {("PyTorch", "passed")}


def test_shapes_alone_are_enough():
    encoder, ids = Encoder(), torch.tensor([[4, 5]])
    outputs = [transom.TensorType(name="scores", dtype=np.float16)]
    model = convert(encoder, inputs=[flexible(1, "T", name="tokens", dtype=np.int32)], outputs=outputs)
    scores = model.predict({"tokens": ids})["scores"]
    assert scores.dtype == np.float16
    assert_close([scores], [encoder(ids).logits.detach().numpy()], 1e-3)
    with pytest.raises(transom.Error, match="give example_inputs"):
        convert(encoder)


def only_traced(function):
    """A module that an export cannot follow."""

    def forward(*inputs):
        assert torch.jit.is_tracing() or not torch.compiler.is_exporting(), "no export"
        return function(*inputs)

    return Function(forward)


def run(model, *inputs):
    return list(model.predict(dict(zip(model.input_names, inputs, strict=True))).values())


def test_sizes_in_a_cache_are_not_outputs_of_a_trace():
    def cached(x):
        cache = Cache(x * 2)
        cache.length = x.shape[0]
        return {"cache": cache}

    assert convert(only_traced(cached), inputs=[flexible("N")]).output_names == ["cache_keys"]


def test_a_failed_export_falls_back_to_a_trace(monkeypatch):
    for name in ("trace", "script", "save"):
        monkeypatch.delattr(torch.jit, name)  # As in PyTorch 2.16.
    module = only_traced(lambda x: x.data.view(x.shape[0], -1)[: x.shape[0] // 2 + 1].cos() * int(x.shape[1]))
    model = convert(module, inputs=[flexible("N", 3)])
    assert model.report.capture == "trace"
    assert any("did not convert by export" in warning for warning in model.report.warnings)
    x = randn(9, 3)
    assert_close(run(model, x), run_torch(module, [x]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / float(len(x)),
        lambda x: x.reshape(-1) * int(x.shape[0]),
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: sum(row for row in x),
        lambda x: x * torch.tensor([x.shape[0], 1, 1]),
        lambda x: x * np.sqrt(x.shape[0]).item(),
        lambda x: nn.functional.avg_pool1d(x.T, x.shape[0]),
        lambda x: x * x.T.contiguous().stride(0),
    ],
)
def test_a_trace_that_would_freeze_a_flexible_size_is_refused(function):
    with pytest.raises(transom.Error, match="cannot be flexible"):
        convert(only_traced(function), inputs=[flexible("N", 3)], verify=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[0] > 8 else x + 1,
        lambda x: x * 2 if x.max() > 8 else x + 1,
        lambda x: x * 2 if torch.equal(x, x.round()) else x + 1,
        lambda x: x * 2 if 9 in x else x + 1,
    ],
)
def test_a_trace_fails_off_the_path_that_it_took(function, tmp_path):
    convert(only_traced(function), inputs=[flexible("N", 3)], verify=False).save(tmp_path / "m.onnx")
    runner, x = onnxruntime_runner(tmp_path / "m.onnx"), randn(7, 3)
    assert_close(runner([x.numpy()]), [function(x).numpy()])
    with pytest.raises(Exception, match="Reshape"):
        runner([np.full((9, 3), 9, np.float32)])


@dataclass(frozen=True, slots=True)
class Frozen:
    scale: torch.Tensor
    caches: list


def test_tensors_in_any_object_are_inputs_and_the_objects_stay_as_they_were():
    def step(x, held, log):
        log.length += 1
        held.caches[0].keys = torch.cat([held.caches[0].keys, x * held.scale])
        return held.caches[0].keys.sum(0) * log.length

    keys, log = randn(5, 3), Cache(None)
    held = Frozen(randn(3), [Cache(keys)])
    model = convert(Function(step), example_inputs=(randn(1, 3), held, log))
    assert model.input_names == ["input_0", "input_1_scale", "input_1_caches_0_keys"]
    assert held.caches[0].keys is keys
    assert log.length == 7
    x, scale, others = randn(1, 3), randn(3), randn(5, 3)
    assert_close(run(model, x, scale, others), [step(x, Frozen(scale, [Cache(others)]), log).numpy()])


class Counting(nn.Module):
    def __init__(self, remembers):
        super().__init__()
        self.calls, self.shapes, self.last, self.remembers = 0, [], torch.zeros(3), remembers

    def forward(self, x):
        self.calls += 1
        self.shapes.append(x.dim())
        self.table = torch.arange(3)
        result = x * self.table + (self.last if self.remembers else 0)
        self.last = x
        return result


def test_plain_attributes_stay_as_they_were():
    module = Counting(remembers=False)
    assert convert(module, example_inputs=randn(3)).report.verified
    assert (module.calls, module.shapes, module.last.any(), hasattr(module, "table")) == (0, [], False, False)


def test_a_plain_attribute_that_the_next_call_reads_is_refused():
    with pytest.raises(transom.Error, match=r"keeps state between calls, in .*Counting\.last"):
        convert(Counting(remembers=True), example_inputs=randn(3))


@pytest.mark.parametrize("by_name", [False, True])
def test_numbers_among_the_examples_of_a_script_are_inputs(by_name):
    def function(x: torch.Tensor, count: int, gain: float = 0.5, negates: bool = False):
        for _ in range(count):
            x = x * gain + 1
        return -x if negates else x

    x = randn(3)
    examples = {"negates": True, "x": x, "count": 3} if by_name else (x, 3, 2, True)
    model = transom.convert(torch.jit.script(function), example_inputs=examples, convert_to="onnx")
    assert {check.reference for check in model.report.checks} == {"PyTorch"}
    assert_close(run(model, x, np.int64(2), np.float32(0.3), np.False_), [function(x, 2, 0.3).numpy()])


@pytest.mark.parametrize("capture", [torch.jit.script, lambda module: torch.jit.trace(module, randn(2, 4))])
def test_pytorch_runs_a_script_whatever_dtype_the_file_takes(capture):
    inputs = [transom.TensorType(shape=(2, 4), dtype=np.float16)]
    report = transom.convert(capture(nn.Linear(4, 3).eval()), inputs=inputs).report
    assert {check.reference for check in report.checks} == {"PyTorch"}


def test_a_model_in_training_mode_is_left_as_it_was():
    norm = nn.BatchNorm1d(3)
    report = transom.convert(norm, example_inputs=randn(5, 3) + 4, convert_to="onnx").report
    assert any("training mode" in warning for warning in report.warnings)
    assert norm.training
    assert not norm.running_mean.any()
    assert norm.num_batches_tracked == 0


def test_scripts_and_programs_are_compared_with_pytorch():
    def repeat(pair: tuple[torch.Tensor, torch.Tensor], times: int):
        return pair[0] + pair[1] * times

    script = transom.convert(
        torch.jit.script(repeat), inputs=[flexible(2), flexible(2), flexible(1)], convert_to="onnx"
    )
    assert script.input_names == ["pair_0", "pair_1", "times"]
    program = transom.convert(export(lambda x: {"a": x.sin(), "b": [x.cos(), None, -x]}, randn(3)))
    assert program.output_names == ["a", "b_0", "b_2"]
    assert {check.reference for model in (script, program) for check in model.report.checks} == {"PyTorch"}


def test_a_stretched_sample_has_no_ties():
    module = Function(lambda x: x.topk(3).indices)
    inputs = [transom.TensorType(shape=(8, transom.RangeDim(3, 64, default=40)))]
    assert convert(module, inputs=inputs, example_inputs=randn(8, 4)).report.verified
