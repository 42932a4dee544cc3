"""`convert` on live PyTorch models."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn, randn

import transom
from support import Function, assert_close, export, run_torch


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
    assert [(check.reference, check.outcome) for check in model.report.checks] == [("PyTorch", "passed")] * 4


def test_shapes_alone_are_enough():
    encoder, ids = Encoder(), torch.tensor([[4, 5]])
    outputs = [transom.TensorType(name="scores", dtype=np.float16)]
    model = convert(encoder, inputs=[flexible(1, "T", name="tokens", dtype=np.int32)], outputs=outputs)
    scores = model.predict({"tokens": ids})["scores"]
    assert scores.dtype == np.float16
    assert_close([scores], [encoder(ids).logits.detach().numpy()], 1e-3)
    with pytest.raises(transom.Error, match="give example_inputs"):
        convert(encoder)


def test_sizes_in_a_cache_are_not_outputs_of_a_trace():
    def cached(x):
        cache = Cache(x * 2 if x.abs().sum() >= 0 else x)
        cache.length = x.shape[0]
        return {"cache": cache}

    assert convert(Function(cached), inputs=[flexible("N")]).output_names == ["cache_keys"]


def test_a_failed_export_falls_back_to_a_trace():
    module = Function(lambda x: x.cos() if x.abs().sum() >= 0 else x)
    model = convert(module, inputs=[flexible("N", 3)])
    assert model.report.capture == "trace"
    assert "did not convert by export" in model.report.warnings[-1]
    x = randn(9, 3)
    assert_close(list(model.predict({"input_0": x}).values()), run_torch(module, [x]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x / float(len(x)), "does not compute what PyTorch does"),
        (lambda x: x.reshape(int(x.numel())), "does not take these sizes, though PyTorch does"),
    ],
)
def test_a_trace_that_froze_a_size_is_caught(function, message):
    cannot_be_exported = Function(lambda x: function(x) if x.abs().sum() >= 0 else x)
    with pytest.raises(transom.VerificationError, match=message):
        convert(cannot_be_exported, inputs=[flexible("H", "W")])


@pytest.mark.parametrize(("shortcut", "is_guarded"), [(torch.clone, False), (torch.neg, True)])
def test_a_size_with_a_shortcut_is_only_excluded_if_that_differs(shortcut, is_guarded):
    module = Function(lambda x: shortcut(x) if x.shape[0] == 20 else x.repeat(2)[: x.shape[0]])
    report = convert(module, inputs=[flexible("N")]).report
    assert any("N != 20" in warning for warning in report.warnings) == is_guarded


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
