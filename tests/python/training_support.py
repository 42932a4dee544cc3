"""Trains a model in a session and in PyTorch side by side."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from onnx_support import parse

import transom


def follow(model, source, batches, ours, theirs, loss="cross_entropy", tolerance=1e-4, **options):
    """`theirs` makes PyTorch's optimizer from the parameters. Returns the session and the trained copy of `model`."""
    model = copy.deepcopy(model)
    session = transom.TrainingSession(source, loss, ours, **options)
    optimizer = theirs([parameter for parameter in model.parameters() if parameter.requires_grad])
    function = {"cross_entropy": F.cross_entropy, "mse": lambda y, target: (y - target).abs().square().mean()}[loss]
    for step, (x, target) in enumerate(batches):
        optimizer.zero_grad()
        expected = function(model(x), target)
        expected.backward()
        optimizer.step()
        np.testing.assert_allclose(session.step(x, target).loss, expected.item(), tolerance, err_msg=f"step {step}")
    return session, model


def assert_same_weights(session, model, tolerance=1e-5):
    expected = model.state_dict()
    assert set(session.weights) >= {name for name, weight in model.named_parameters() if weight.requires_grad}
    for name, weight in session.weights.items():
        np.testing.assert_allclose(weight, expected[name].numpy(), rtol=tolerance, atol=tolerance, err_msg=name)


def onnx_bytes(text, **weights):
    floats = {name: np.asarray(values, np.float32) for name, values in weights.items()}
    return parse(text, **floats).SerializeToString()


def perceptron(seed=0, dropout=0.0):
    """From 4 features to 3 classes."""
    random = np.random.default_rng(seed)
    text = f"""(float[n, 4] x) => (float[n, 3] y) {{
        wide = Gemm(x, w1, b1)
        hidden = Tanh(wide)
        ratio = Constant<value = float {{{dropout}}}>()
        training = Constant<value = bool {{1}}>()
        kept = Dropout(hidden, ratio, training)
        y = MatMul(kept, w2)
    }}"""
    return onnx_bytes(text, w1=random.normal(size=(4, 8)), b1=random.normal(size=8), w2=random.normal(size=(8, 3)))


def perceptron_batches(count, size=6):
    random = np.random.default_rng(1)
    return [(random.normal(size=(size, 4)).astype(np.float32), random.integers(3, size=size)) for _ in range(count)]


def sgd(learning_rate, **settings):
    """The same optimizer for both."""
    return transom.SGD(learning_rate, **settings), lambda weights: torch.optim.SGD(weights, learning_rate, **settings)
