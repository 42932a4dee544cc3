"""Buffers as states, in each form of PyTorch file."""

import numpy as np
import pytest
import torch

import transom
from support import DIALECTS, export, run_torch

X = torch.tensor([1.0, 2.0])


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(3, 2))
        self.register_buffer("total", torch.zeros(2), persistent=False)
        self.register_buffer("order", torch.tensor([1, 0]))

    def forward(self, x):
        before = self.rows.clone()
        self.rows[1] += x[self.order]
        self.total.add_(x)
        return before * self.total


class Reassigning(Cache):
    def forward(self, x):
        self.total = self.total + x
        self.rows = self.rows + self.total
        return self.rows * 2


def trace(model):
    traced = torch.jit.trace(model, X, check_trace=False)
    traced.rows.zero_(), traced.total.zero_()
    return traced


def convert(source, shapes):
    states = [transom.StateType(transom.TensorType(shape=shape), name=name) for name, shape in shapes.items()]
    inputs = [transom.TensorType(name="x", shape=(2,))]
    return transom.convert(source, inputs=inputs, states=states, minimum_deployment_target=transom.target.iOS18)


@pytest.mark.parametrize(
    ("kind", "capture"),
    [
        (Cache, lambda model: export(model, X)),
        (Cache, lambda model: DIALECTS["core"](export(model, X))),
        (Cache, trace),
        (Reassigning, torch.jit.script),
    ],
)
def test_buffers_become_states(kind, capture):
    model = convert(capture(kind().eval()), {"total": (2,), "rows": (3, 2)})
    assert not any("buffer" in warning for warning in model.report.warnings)
    state, reference = model.make_state(), kind()
    for _ in range(3):
        (result,) = model.predict({"x": X.numpy()}, state=state).values()
        np.testing.assert_array_equal(result, run_torch(reference, [X])[0])
    np.testing.assert_array_equal(state.read_state("rows"), reference.rows)


@pytest.mark.parametrize("capture", [lambda model: export(model, X), torch.jit.script])
def test_what_cannot_be_a_state(capture):
    model = Cache().eval()
    model.total += 1
    source = capture(model)
    for shapes, message in [
        ({"rows": (3, 2)}, "keeps state between calls, in total; .* states= or --state"),
        ({"row": (3, 2)}, 'no buffer "row" .* its buffers are .*rows'),
        ({"rows": (2, 3)}, r"the shape \[2, 3\], but its buffer has \[3, 2\]"),
        ({"order": (2,)}, "only floats"),
    ]:
        with pytest.raises(transom.Error, match=message):
            convert(source, shapes)
    warnings = convert(source, {"rows": (3, 2), "total": (2,)}).report.warnings
    assert sum('"total" is not all zeros' in warning for warning in warnings) == 1
