"""What Core ML lacks: ranks above 5, int64, small integers and bool at the boundary."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import randn

import transom
from support import check, export


def check_high_rank(function):
    def model(x):
        results = function(x.reshape(2, 3, 2, 2, 3, 2, -1))
        return [result.reshape(-1) for result in results]

    check(model, randn(144, 4), ranges=[{1: (3, 9)}], others=[(randn(144, 7),)], dialects=("default",))


def test_high_rank_permutations():
    check_high_rank(lambda y: (y.permute(6, 4, 2, 0, 5, 3, 1), y.transpose(1, 5), y.permute(3, 4, 5, 6, 0, 1, 2)))


def test_high_rank_broadcasting():
    def function(y):
        a, b = y[:1, :, :1, :, :1, :, :1], y[:, :1, :, :1, :, :1, :]
        return a * b, torch.where(a > 0, y, b), a.expand_as(y), y.tanh() + 1, y @ b.transpose(-1, -2)

    check_high_rank(function)


def test_high_rank_axis_ops():
    def function(y):
        written = y.clone()
        written[:, 1:, :, :, 0] = 2
        return (
            y.sum((1, 3, 6)),
            y.softmax(4),
            y.cumsum(1),
            y.argmax(2),
            y.flip(0, 4),
            torch.cat([y, -y], 3),
            F.pad(y, (1, 0, 0, 0, 2, 1)),
            y[:, :, :, :, torch.tensor([[2, 0]])],
            F.layer_norm(y, y.shape[-2:]),
            y.sort(4).values,
            written,
        )

    check_high_rank(function)


def test_a_high_rank_interface_is_refused_for_core_ml_only():
    program = export(torch.relu, randn(1, 2, 1, 2, 1, 2))
    with pytest.raises(transom.Error, match="at most 5 axes"):
        transom.convert(program)
    assert transom.convert(program, convert_to="onnx").report.verified


def test_integers_stay_exact():
    def model(a, b):
        quotients = [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")]
        return *quotients, a % b, a.fmod(b), a.clamp(max=2**62), a.abs().cumsum(0), a / b, a[1:].sum()

    check(model, torch.tensor([11, -11, 11, -11, 0, 100_000_007, -100_000_007]), torch.tensor([4, 4, -4, -4, 5, 3, 2]))


def test_small_integers_wrap():
    def model(x, n):
        return x + 200, x * x, (n * 3).to(torch.int8), -x, x.sum(), x.float() / 255, x > 300

    check(model, torch.tensor([0, 55, 56, 255], dtype=torch.uint8), torch.tensor([-100, 43, 42, 1000]))


def test_bools():
    def model(mask, x):
        other = x > 0
        return mask & other, ~mask ^ other, mask == other, mask.any(1), mask.cumsum(1), mask[[1, 0]], mask + other

    check(model, torch.rand(2, 5) > 0.5, randn(2, 5))


def test_scalars_constants_repeats_and_unused_inputs_at_the_interface():
    def model(scalar, x, unused):
        y = x * scalar
        return y, y, x, y.sum(), torch.ones(2)

    program = export(model, torch.tensor(2.0), randn(3), randn(2))
    for target in ("mlprogram", "onnx"):
        converted = transom.convert(program, convert_to=target)
        feed = dict(zip(converted.input_names, [3.0, np.ones(3), np.ones(2)], strict=True))
        results = [array.ravel().tolist() for array in converted.predict(feed).values()]
        assert results == [[3, 3, 3], [3, 3, 3], [1, 1, 1], [9], [1, 1]]


def test_a_constant_beyond_int32_is_refused():
    with pytest.raises(transom.Error, match=r"aten\.mul.*do not fit in 32 bits"):
        transom.convert(export(lambda n: n * 2**40, torch.arange(4)))


def test_an_overflow_fails_verification():
    with pytest.raises(transom.VerificationError, match=r"integers that overflow in aten\.mul"):
        transom.convert(export(lambda n: (n + 1) * n, torch.tensor([100_000, 3])))


def test_an_overflow_on_other_inputs_is_an_error_and_no_wrong_number():
    model = transom.convert(export(lambda n: (n + 1) * n, torch.tensor([4, 3])))
    assert next(iter(model.predict({model.input_names[0]: [40_000, -3]}).values())).tolist() == [1_600_040_000, 6]
    with pytest.raises(transom.Error):
        model.predict({model.input_names[0]: [100_000, 3]})


def test_a_hash_is_exact():
    def model(ids):
        return (ids[:-1] * 2654435761 + ids[1:] * 805459861) % 100003, (ids * 65599 ^ ids.flip(0) * 40503) & 0xFFF

    check(model, torch.arange(5), others=[(torch.tensor([250_000, 0, 50256, -9, 7]),)], dialects=("default",))


def test_an_input_beyond_int32_is_an_error():
    model = transom.convert(export(lambda n: n + 1, torch.arange(2)))
    with pytest.raises(transom.Error, match="does not fit int32"):
        model.predict({model.input_names[0]: np.array([1, 2**31])})


def test_empty_tensors_vanish():
    check(lambda x: torch.cat([torch.ones(0, 4), x, x[:0]]) + x[:0].sum(0), randn(3, 4))


def test_types_that_a_target_cannot_repeat():
    def model(x):
        return x.expand(2, 3) + 1, x.expand(4, 3), x.bfloat16().expand(2, 3).cumsum(0).float(), (x > 1).repeat(2)

    check(model, torch.tensor([1, 2, 3], dtype=torch.uint8), dialects=("default",))
