"""PyTorch tensors share memory, and writes through one are seen through the others."""

import numpy as np
import pytest
import torch
from torch import nn, randn

import transom
from support import DIALECTS, check, export


def slices(x):
    y = x * 2
    y[:, 1:3] += 1
    y[0] = -y[1]
    y[:, ::2] *= 3
    y[-1, -2:] = 7
    return y


def stale_view(x):
    y = x + 1
    row, column = y[1], y[:, 2]
    before = column * 1
    row.mul_(5)
    y.t()[2].add_(1)
    return before, row + 0, column + 0


def through_reshapes(x):
    y = x.sin()
    y.view(-1)[1::3].zero_()
    y.unsqueeze(0).permute(2, 0, 1)[0].neg_()
    y.flatten().relu_()
    return y


def copies_are_not_views(x):
    y = x.cos()
    y.t().reshape(-1).zero_()
    y.t().contiguous().add_(1)
    y.clone().mul_(2)
    y.double().mul_(3)
    y[torch.tensor([0])].fill_(9)
    return y


def no_ops_are_views(x):
    y = x.cos()
    y.contiguous().add_(1)
    y.to(torch.float32).mul_(2)
    y.detach()[0].sub_(4)
    return y


def split_parts(x):
    y = x.exp()
    first, _, last = y.unbind(0)
    first.copy_(last)
    y.split([1, 2])[1].div_(4)
    return y


def masks_and_indices(x):
    y = x * 1
    y[y < 0] = 0.25
    y[torch.tensor([0, 2]), torch.tensor([1, -1])] += 5
    y[1].masked_fill_(x[0] > 0, -1)
    y.index_put_((torch.tensor([1, 1]),), x[:2], accumulate=True)
    return y


def changes_its_input(x):
    x[0].add_(1)
    return x * 2


CASES = [slices, stale_view, through_reshapes, copies_are_not_views, no_ops_are_views, masks_and_indices]


@pytest.mark.parametrize("model", [*CASES, changes_its_input])
def test_writes(model):
    others = [(randn(3, 4),), (randn(3, 9),)]
    check(model, randn(3, 6), ranges=[{1: (4, 16)}], others=others, dialects=DIALECTS)


def test_writes_to_split_parts():
    # PyTorch's own functional form of these fixes the sizes.
    check(split_parts, randn(3, 6), dialects=DIALECTS)


def test_writes_through_a_diagonal():
    def model(x):
        y = x.exp()
        y[:, 1:].diagonal(-1).mul_(0.5)
        return y

    check(model, randn(3, 5), dialects=DIALECTS)


def test_dropout_in_eval_mode_is_a_view():
    def model(x):
        y = x.cos()
        torch.nn.functional.dropout(y, training=False).neg_()
        return y

    # PyTorch's own decompositions turn it into a copy.
    check(model, randn(3), dialects=("default",))


def test_strided_and_shared_weights():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            storage = randn(6, 8)
            self.sliced = nn.Parameter(storage[1:5, 2:6].t())
            self.tied = nn.Parameter(storage)
            self.register_buffer("repeated", randn(4, 1).expand(4, 4), persistent=False)
            self.literal = randn(4)
            self.conv = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)

        def forward(self, x):
            return x @ self.sliced + self.repeated * self.literal, self.tied.sum(0), self.conv(x.reshape(1, 2, 2, 4))

    check(Model(), randn(4, 4))


@pytest.mark.parametrize("dialect", ["default", "functional"])
def test_a_buffer_kept_between_calls_becomes_a_state(dialect, tmp_path):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total.add_(x)
            return self.total * 2

    program = DIALECTS[dialect](export(Counter(), randn(3)))
    model = transom.convert(program)
    state = model.make_state()
    assert [next(iter(model.predict({"x": np.ones(3)}, state).values()))[0] for _ in range(2)] == [2, 4]
    torch.export.save(program, tmp_path / "m.pt2")
    with pytest.raises(transom.Error, match="keeps state between calls, in total"):
        transom.convert(tmp_path / "m.pt2")
