"""Losses, optimizers, checkpoints and the rest of a session, on one small ONNX model."""

import os
import pty
import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from training_support import onnx_bytes, perceptron, perceptron_batches

import transom
from support import ROOT, assert_close, onnxruntime_runner
from transom import SGD, Adam, AdamW, Loss, TrainingSession


def torch_weights(session):
    return {name: torch.tensor(weight, requires_grad=True) for name, weight in session.weights.items()}


def logits(weights, x):
    return torch.tanh(torch.tensor(x) @ weights["w1"] + weights["b1"]) @ weights["w2"]


def assert_weights(session, expected):
    assert_close(list(session.weights.values()), [expected[name].detach().numpy() for name in session.weights], 2e-6)


def assert_identical(first, second):
    assert {name: w.tobytes() for name, w in first.weights.items()} == {
        n: w.tobytes() for n, w in second.weights.items()
    }


NUMBERS = np.float32([[0.2, 0.3, 0.5]] * 6)
CLASSES = np.array([0, 2, 1, 1, 0, 2])


@pytest.mark.parametrize(
    ("loss", "target", "reference"),
    [
        (Loss("identity", reduction="sum"), None, lambda y, _: y.sum()),
        ("l1", NUMBERS, F.l1_loss),
        (Loss("mse", reduction="sum"), NUMBERS, lambda y, target: F.mse_loss(y, target, reduction="sum")),
        ("nll", CLASSES, F.nll_loss),
        ("cross_entropy", NUMBERS, F.cross_entropy),
        (Loss("cross_entropy", ignore_index=1), CLASSES, lambda y, target: F.cross_entropy(y, target, ignore_index=1)),
        (Loss("cross_entropy", axis=0), CLASSES[:3], lambda y, target: F.cross_entropy(y.T, target)),
    ],
)
def test_losses_and_their_gradients_are_pytorchs(loss, target, reference):
    session = TrainingSession(perceptron(), loss, None, gradients=["w1", "b1", "w2"])
    weights, x = torch_weights(session), perceptron_batches(1)[0][0]
    expected = reference(logits(weights, x), None if target is None else torch.tensor(target))
    expected.backward()
    result = session.step(x, target)
    assert result.loss == session.evaluate(x, target).loss == pytest.approx(expected.item(), 1e-5)
    assert_close(list(result.gradients.values()), [weights[name].grad.numpy() for name in result.gradients])
    assert_weights(session, weights)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SGD(0.1), lambda w: torch.optim.SGD(w, 0.1)),
        (SGD(0.1, 0.9, 0.3, 0.01), lambda w: torch.optim.SGD(w, 0.1, 0.9, 0.3, 0.01)),
        (SGD(0.1, 0.9, nesterov=True), lambda w: torch.optim.SGD(w, 0.1, 0.9, nesterov=True)),
        (Adam(0.05, (0.8, 0.9), 1e-3, 0.1), lambda w: torch.optim.Adam(w, 0.05, (0.8, 0.9), 1e-3, 0.1)),
        (AdamW(0.05), lambda w: torch.optim.AdamW(w, 0.05)),
    ],
)
@pytest.mark.parametrize("accumulation", [1, 2])
def test_optimizers_are_pytorchs_with_clipping_accumulation_and_a_changing_rate(ours, theirs, accumulation):
    options = {"clip_norm": 0.9, "clip_value": 0.2, "accumulation": accumulation, "frozen": "b*"}
    session = TrainingSession(perceptron(), "cross_entropy", ours, **options)
    weights = torch_weights(session)
    trained = [weights["w1"], weights["w2"]]
    optimizer = theirs(trained)
    for step, (x, target) in enumerate(perceptron_batches(6), 1):
        session.step(x, target)
        (F.cross_entropy(logits(weights, x), torch.tensor(target)) / accumulation).backward()
        if step % accumulation == 0:
            torch.nn.utils.clip_grad_norm_(trained, 0.9)
            torch.nn.utils.clip_grad_value_(trained, 0.2)
            optimizer.step()
            optimizer.zero_grad()
            session.learning_rate *= 0.7
            optimizer.param_groups[0]["lr"] *= 0.7
        assert_weights(session, weights)
    assert session.steps == 6


def test_each_weight_takes_the_first_optimizer_that_fits_and_a_new_kind_starts_afresh():
    model = onnx_bytes("(float[1] x) => (float[1] y) { z = Add(a, b) y = Mul(x, z) }", a=[0], b=[0])
    dampened = SGD(1, momentum=0.5, dampening=0.75, dampen_first_step=True)
    session = TrainingSession(model, "identity", {"a": dampened, "*": Adam(1, bias_correction=False)})
    session.step([[1]])
    assert session.weights == {"a": -0.25, "b": pytest.approx(-0.1 / 0.001**0.5)}
    session.optimizer = Adam(2)
    session.set_weights({"b": [5]})
    session.step([[1]])
    assert session.weights == {"a": pytest.approx(-2.25), "b": pytest.approx(3)}


def test_a_gradient_is_that_of_the_named_tensor_and_not_of_an_equal_one():
    text = "(float[1] x) => (float[1] y) { p = Relu(x) q = Relu(x) unused = Neg(x) r = Mul(p, w) y = Add(r, q) }"
    names = ["p", "q", "x", "unused", "w"]
    session = TrainingSession(onnx_bytes(text, w=[3]), "identity", SGD(1), outputs=names, gradients=names)
    result = session.step([[2]])
    assert result.outputs == {"p": 2, "q": 2, "x": 2, "unused": -2, "w": 3}
    assert result.gradients == {"p": 3, "q": 1, "x": 4, "unused": 0, "w": 2}


def test_settings_scalars_masks_and_statistics_of_an_onnx_model_are_not_trained():
    text = """(float[1, 1, 2] x) => (float[1, 1, 4] y) {
        normal = BatchNormalization(x, scale, shift, mean, variance)
        large = Resize(normal, , factors)
        scaled = Mul(large, gain)
        y = Max(scaled, mask)
    }"""
    weights = {"scale": [2], "shift": [1], "mean": [0.5], "variance": [3], "factors": [1, 1, 2], "gain": 2}
    weights["mask"] = [-np.inf] * 4

    def changed(**options):
        session = TrainingSession(onnx_bytes(text, **weights), "identity", SGD(1, weight_decay=0.1), **options)
        session.step([[[[1, 2]]]])
        return {name for name, weight in session.weights.items() if not np.array_equal(weight, weights[name])}

    assert changed() == {"scale", "shift"}
    assert changed(trained="*") == {"scale", "shift", "gain"}


def test_dropout_follows_the_seed_and_the_step():
    x = np.ones((50, 4), np.float32)

    def masks(session):
        return [(session.step(x).outputs["kept"] == 0).tobytes() for _ in range(2)]

    first, second = (TrainingSession(perceptron(dropout=0.5), None, None, outputs="kept", seed=s) for s in (1, 2))
    expected = masks(first)
    assert len({*expected, *masks(second)}) == 4
    second.seed = 1
    assert masks(second) == expected


@pytest.mark.parametrize(("optimizer", "accumulation"), [(SGD(0.1, 0.9, 0.1), 1), (AdamW(0.05), 2)])
def test_a_checkpoint_runs_in_onnx_runtime_and_resumes_bit_for_bit(optimizer, accumulation, tmp_path):
    def start(seed):
        model = perceptron(seed, dropout=0.3)
        return TrainingSession(model, "cross_entropy", optimizer, accumulation=accumulation, seed=seed)

    batches, path = perceptron_batches(8), tmp_path / "checkpoint.onnx"
    whole, resumed = start(0), start(1)
    whole.fit(batches[:3])
    whole.learning_rate = 0.03
    whole.save_checkpoint(path)
    x = batches[0][0]
    assert_close(onnxruntime_runner(path)([x]), [whole.evaluate(x).outputs["y"]])
    resumed.load_checkpoint(path)
    resumed.save_checkpoint(path)
    assert list(tmp_path.iterdir()) == [path]
    assert resumed.fit(batches[3:], 2) == whole.fit(batches[3:], 2)
    assert resumed.steps == 13
    assert_identical(resumed, whole)


def test_a_checkpoint_of_version_1_still_resumes():
    """It was saved after the first two batches."""
    resumed, whole = (TrainingSession(perceptron(dropout=0.3), "cross_entropy", Adam(0.05), seed=7) for _ in range(2))
    batches = perceptron_batches(4)
    resumed.load_checkpoint(Path(__file__).parent / "released" / "checkpoint_v1.onnx")
    resumed.fit(batches[2:])
    whole.fit(batches)
    assert_close(list(resumed.weights.values()), list(whole.weights.values()))


def test_a_checkpoint_that_does_not_fit_is_refused_and_changes_nothing(tmp_path):
    path = tmp_path / "checkpoint.onnx"
    saved = TrainingSession(perceptron(1), "cross_entropy", Adam())
    saved.fit(perceptron_batches(1))
    saved.save_checkpoint(path)
    session, untouched = (TrainingSession(perceptron(), "cross_entropy", SGD(0.1, 0.9)) for _ in range(2))

    def edited(name, change):
        model = onnx.load(path)
        change(next(tensor for tensor in model.training_info[0].algorithm.initializer if tensor.name == name))
        return model.SerializeToString()

    for contents, message in [
        (path.read_bytes(), "another optimizer"),
        (path.read_bytes()[:-50], "checkpoint.onnx: "),
        (perceptron(), "not a checkpoint"),
        (edited("weight/w1", lambda tensor: tensor.dims.reverse()), 'another model: it has no "weight/w1"'),
        (edited("transom/version", lambda tensor: setattr(tensor, "raw_data", bytes([2] + [0] * 7))), "version 2"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(transom.Error, match=message):
            session.load_checkpoint(path)
        assert_identical(session, untouched)


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("the loss must be one of", {"loss": "hinge"}),
        ('no tensor "z"', {"loss": Loss("mse", "z")}),
        ("no gradients without a loss", {"loss": None}),
        ("only a loss of classes", {"loss": Loss("mse", ignore_index=0)}),
        ("learning rate must be finite and not negative", {"optimizer": SGD(-1)}),
        ("a beta must lie", {"optimizer": Adam(betas=(1, 0.5))}),
        ("must be transom's SGD", {"optimizer": "adam"}),
        ('"b1" has no optimizer', {"optimizer": {"w*": SGD(1)}}),
        ('no weight fits "w3"', {"frozen": ["w3"]}),
        ("accumulation must be at least 1", {"accumulation": 0}),
        ("not an ONNX model", {"model": b"text"}),
    ],
)
def test_bad_options_are_refused(message, arguments):
    with pytest.raises(transom.Error, match=message):
        TrainingSession(**{"model": perceptron(), "loss": "cross_entropy", "optimizer": SGD(0.1)} | arguments)


def test_a_bad_call_changes_nothing():
    session, untouched = (TrainingSession(perceptron(), "cross_entropy", SGD(0.1)) for _ in range(2))
    x, target = perceptron_batches(1)[0]
    for message, call in [
        ("needs a target", lambda: session.step(x)),
        ('"target" must be', lambda: session.step(x, target[:2])),
        ("the loss: the index 3 is outside", lambda: session.step(x, target * 0 + 3)),
        ('"x" must be', lambda: session.step(x.T, target)),
        ("cannot take", lambda: session.set_weights({"w1": np.zeros((4, 8)), "b1": [1]})),
        ("epoch 1 has no batches", lambda: session.fit([])),
    ]:
        with pytest.raises(transom.Error, match=message):
            call()
    assert session.steps == 0
    assert_identical(session, untouched)


def test_progress_is_shown_on_a_terminal_only(capfd):
    session = TrainingSession(perceptron(), "cross_entropy", SGD(0.1))
    session.fit(perceptron_batches(3))
    assert capfd.readouterr().err == ""
    screen, terminal = pty.openpty()
    captured = os.dup(2)
    try:
        os.dup2(terminal, 2)
        losses = session.fit(perceptron_batches(3), 2)
    finally:
        os.dup2(captured, 2)
    shown = b""
    while shown.count(b"\n") < 2:
        shown += os.read(screen, 4096)
    for descriptor in (screen, terminal, captured):
        os.close(descriptor)
    assert f"epoch 2/2  step 3  loss {losses[1]:.4g}" in shown.decode()


def test_the_digits_example_reaches_97_percent_in_the_session_and_in_core_ml(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples" / "digits.py"))["main"](str(tmp_path / "digits.mlpackage"))
    in_session, in_file = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert in_session == in_file >= 97
