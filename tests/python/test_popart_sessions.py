"""Steps, anchors, optimizers and weights in `transom.popart`."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx_support import floats, model_of
from popart_support import CPU, GRADIENT, assert_same, declare, prepared, step, weight

import transom.popart as popart
from support import ROOT

Returns = popart.AnchorReturnType


class Regression:
    """A linear layer under a square loss, with its twin in PyTorch."""

    def __init__(self):
        self.builder = builder = popart.Builder()
        start = floats(3, 2), np.float32(0.5)
        self.x = builder.addInputTensor("FLOAT", [4, 3])
        self.weights = [builder.addInitializedInputTensor(array) for array in start]
        self.y = builder.aiOnnx.add([builder.aiOnnx.matmul([self.x, self.weights[0]]), self.weights[1]])
        self.loss = builder.aiGraphcore.identityloss([builder.aiOnnx.mul([self.y, self.y])])
        self.twins = [torch.tensor(array, requires_grad=True) for array in start]

    def session(self, optimizer, anchors=None, **options):
        return prepared(self.builder, anchors or [self.loss], self.loss, optimizer, **options)

    def twin_step(self, optimizer, *batches, scale=1, clip=None):
        """One update from the sum of the batches' gradients, times `scale`. Returns the losses."""
        optimizer.zero_grad()
        losses = torch.stack([(torch.tensor(x) @ self.twins[0] + self.twins[1]).square().mean() for x in batches])
        (losses.sum() * scale).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(self.twins, clip)
        optimizer.step()
        return losses.detach()

    def assert_follows(self, session):
        assert_same([weight(session, name) for name in self.weights], self.twins)


def test_each_kind_of_anchor():
    builder = popart.Builder()
    x, _unused = declare(builder, floats(1, 3), floats(2))
    kinds = [Returns("All"), Returns("FINAL"), Returns("Sum"), Returns("EveryN", 2), Returns("EveryN", 6)]
    anchors = {builder.aiOnnx.neg([x]): kind for kind in kinds}
    data = floats(6, 1, 3)
    found = step(prepared(builder, anchors, batches=6), {x: -data.reshape(6, 3)})
    assert_same(found, [data, data[-1], data.sum(0), data[1::2], data[-1]])

    data = floats(6, 2, 1, 3)
    found = step(prepared(builder, anchors, batches=6, enableReplicatedGraphs=True, replicatedGraphCount=2), {x: -data})
    assert_same(found, [data, data[-1], data.sum(0), data[1::2], data[-1]])


def test_arrays_are_held_and_callbacks_are_asked_for_each_batch():
    builder = popart.Builder()
    x = builder.addInputTensor("INT32", [])
    y = builder.aiOnnx.mul([x, x])
    session, data = prepared(builder, [y], batches=2), np.int32([1, 2])
    stepio = popart.PyStepIO({x: data}, anchors := session.initAnchorArrays())
    data += 2
    session.run(stepio)
    assert anchors[y].tolist() == [9, 16]

    given, buffer, seen = iter(np.int32([5, 6])), np.zeros((), np.int32), []
    keep = lambda name: seen.append(int(buffer))  # noqa: E731
    session.run(popart.PyStepIOCallback(lambda name, prefetch: next(given), len, lambda name: buffer, keep))
    assert seen == [25, 36]


RATE, DECAY = {"defaultLearningRate": (0.05, False)}, {"defaultWeightDecay": (0.1, True)}
BETAS = {"defaultBeta1": 0.8, "defaultBeta2": (0.9, True)}
L2 = popart.WeightDecayMode.L2Regularization
OPTIMIZERS = {
    "constant": (popart.ConstSGD(0.05, 0.1, 64), lambda w: torch.optim.SGD(w, 0.05, weight_decay=0.1)),
    "default": (popart.SGD(), lambda w: torch.optim.SGD(w, 0.1)),
    "dampened": (popart.SGD(RATE | {"defaultDampening": 0.2}), lambda w: torch.optim.SGD(w, 0.04)),
    "momentum": (
        popart.SGD(RATE | DECAY | {"defaultMomentum": (0.9, True), "defaultVelocityScaling": (8, True)}),
        lambda w: torch.optim.SGD(w, 0.05, 0.9, weight_decay=0.1),
    ),
    # PyTorch does not dampen the first step. Dampening all of them is a smaller rate.
    "dampened momentum": (
        popart.SGD(RATE | {"defaultMomentum": 0.9, "defaultDampening": 0.2}),
        lambda w: torch.optim.SGD(w, 0.04, 0.9),
    ),
    "nesterov": (
        popart.SGD(RATE | {"defaultMomentum": 0.9, "nesterov": (True, True)}),
        lambda w: torch.optim.SGD(w, 0.05, 0.9, nesterov=True),
    ),
    "adam": (popart.Adam(RATE | DECAY | BETAS), lambda w: torch.optim.AdamW(w, 0.05, (0.8, 0.9), 1e-6, 0.1)),
    "l2": (
        popart.Adam(DECAY | {"defaultEps": 0.01}, weight_decay_mode=L2),
        lambda w: torch.optim.Adam(w, 0.1, eps=0.01, weight_decay=0.1),
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_update_after_each_batch(name):
    model, data = Regression(), floats(5, 4, 3)
    session, twin = model.session(OPTIMIZERS[name][0], batches=5), OPTIMIZERS[name][1](model.twins)
    assert_same(step(session, {model.x: data}), [torch.cat([model.twin_step(twin, x) for x in data])])
    model.assert_follows(session)


def test_an_optimizer_is_replaced_and_keeps_its_state():
    def optimizer(rate, momentum=0.5):
        sgd = popart.SGD({"defaultLearningRate": (rate, False), "defaultMomentum": (momentum, True)})
        sgd.insertSpecific(model.weights[1], {"learningRate": (2 * rate, False)})
        return sgd

    model = Regression()
    session = model.session(optimizer(0.1))
    twin = torch.optim.SGD([{"params": [tensor]} for tensor in model.twins], momentum=0.5)
    for rate in (0.1, 0.02, 0.05):
        session.updateOptimizerFromHost(optimizer(rate))
        twin.param_groups[0]["lr"], twin.param_groups[1]["lr"] = rate, 2 * rate
        step(session, {model.x: (x := floats(4, 3))})
        model.twin_step(twin, x)
    model.assert_follows(session)
    with pytest.raises(popart.popart_exception, match="momentum is constant"):
        session.updateOptimizerFromHost(optimizer(0.1, 0.6))
    with pytest.raises(popart.popart_exception, match="of the same kind"):
        session.updateOptimizerFromHost(popart.Adam({}))


@pytest.mark.parametrize(("reduction", "scale"), [("Sum", 1), ("Mean", 1 / 6)])
def test_accumulation_and_replicas_share_an_update(reduction, scale):
    model, data = Regression(), floats(2, 3, 2, 4, 3)
    options = {"enableGradientAccumulation": True, "accumulationFactor": 3, "batches": 2}
    options |= {"enableReplicatedGraphs": True, "replicatedGraphCount": 2}
    options["accumulationAndReplicationReductionType"] = getattr(popart.ReductionType, reduction)
    optimizer = popart.ConstSGD(0.02, 0.1, clip_norm_settings=[popart.ClipNormSettings.clipAllWeights(3)])
    session = model.session(optimizer, [model.loss, GRADIENT + model.loss], **options)
    twin = torch.optim.SGD(model.twins, 0.02, weight_decay=0.1)
    losses = torch.stack([model.twin_step(twin, *batch.reshape(6, 4, 3), scale=scale, clip=3) for batch in data])
    assert_same(step(session, {model.x: data}), [losses.reshape(2, 3, 2), np.ones((2, 3, 2), np.float32)])
    model.assert_follows(session)


def test_a_period_counts_micro_batches():
    model, data = Regression(), floats(2, 2, 4, 3)
    options = {"enableGradientAccumulation": True, "accumulationFactor": 2, "batches": 2}
    session = model.session(popart.SGD(), {model.x: Returns("EveryN", 2)}, **options)
    assert_same(step(session, {model.x: data}), [data[:, 1]])


def test_gradients_carry_the_loss_scaling_and_weights_are_anchored_after_their_update():
    model, x = Regression(), floats(4, 3)
    session = model.session(popart.ConstSGD(0.1, loss_scaling=8), [GRADIENT + model.weights[0], model.weights[0]])
    model.twin_step(torch.optim.SGD(model.twins, 0.1), x)
    assert_same(step(session, {model.x: x}), [model.twins[0].grad * 8, model.twins[0]])


def test_a_detached_weight_does_not_decay():
    builder = popart.Builder()
    held, trained = (builder.addInitializedInputTensor(np.float32([2])) for _ in range(2))
    loss = builder.aiGraphcore.identityloss([builder.aiOnnx.mul([builder.aiGraphcore.detach([held]), trained])])
    session = prepared(builder, [loss], loss, popart.ConstSGD(0.25, 1))
    step(session, {})
    assert (weight(session, held), weight(session, trained)) == (2, 1)


@pytest.mark.parametrize("trains", [False, True])
def test_weights_move_between_the_host_and_the_device(trains, tmp_path):
    model, x, new = Regression(), floats(4, 3), floats(3, 2)
    session = prepared(model.builder, [model.y], model.loss if trains else None, popart.ConstSGD(0))
    (first,) = step(session, {model.x: x})
    session.writeWeights(popart.PyWeightsIO({model.weights[0]: new}))
    assert_same(step(session, {model.x: x}), [first])
    session.weightsFromHost()
    assert_same(step(session, {model.x: x}), [x @ new + np.float32(0.5)])

    session.modelToHost(tmp_path / "m.onnx")
    assert_same(step(prepared(popart.Builder(tmp_path / "m.onnx"), [model.y]), {model.x: x}), [x @ new + 0.5])
    session.resetHostWeights(model.builder.getModelProto())
    session.weightsFromHost()
    assert_same(step(session, {model.x: x}), [first])


@pytest.mark.parametrize("opset", [7, 10, 13])
def test_dropout_acts_in_training_and_follows_the_seed(opset):
    builder = popart.Builder(opsets={"ai.onnx": opset})
    ops, x, data = builder.aiOnnx, builder.addInputTensor("FLOAT", [50, 40]), floats(2, 50, 40)
    if opset < 12:
        y, mask = ops.dropout([x], 2, 0.25)
        assert_same(step(prepared(builder, [y], batches=2), {x: data}), [data])
    else:
        y, mask = ops.dropout([x, ops.constant(np.float32(0.25)), ops.constant(np.bool_(True))], 2)
    rows = builder.aiGraphcore.shapeddropout([x], [50, 1], 0.5)
    loss = builder.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    session = prepared(builder, [y, mask, GRADIENT + x, rows], loss, batches=2)
    session.setRandomSeed(7)
    found = dropped, kept, gradient, by_row = step(session, {x: data})
    assert_same([dropped, gradient], [data * kept / np.float32(0.75), kept / np.float32(0.75)])
    assert abs(kept.mean() - 0.75) < 0.03
    assert (kept[0] != kept[1]).any()
    assert set(np.unique((by_row / data).mean(-1))) == {0, 2}
    assert (step(session, {x: data})[1] != kept).any()
    session.setRandomSeed(7)
    assert_same(step(session, {x: data}), found, rtol=0, atol=0)


def test_a_file_with_open_sizes_and_external_weights(tmp_path):
    w, x = floats(3, 400), floats(5, 3)
    onnx.save(model_of("float[n, 3] x", "y = MatMul(x, w)", 17, w=w), tmp_path / "m.onnx", save_as_external_data=True)
    start = str(tmp_path / "m.onnx"), popart.DataFlow(1, ["y"]), CPU
    with pytest.raises(popart.popart_exception, match="InputShapeInfo"):
        popart.InferenceSession(*start)
    shapes = popart.InputShapeInfo()
    shapes.add("x", popart.TensorInfo(x))
    session = popart.InferenceSession(*start, shapes)
    session.prepareDevice()
    assert_same(step(session, {"x": x}), [x @ w])


def test_what_cannot_be_honoured_is_refused():
    model, sgd, x = Regression(), popart.SGD(), floats(4, 3)
    session = model.session(sgd)
    some = popart.SGD({}, [popart.ClipNormSettings(model.weights[:1], 1)])
    unprepared = popart.InferenceSession(model.builder.getModelProto(), session.dataFlow, CPU)
    for message, mistake in {
        "must be a scalar tensor": lambda: prepared(model.builder, [model.y], model.y),
        "'z' is not a tensor": lambda: model.session(sgd, [GRADIENT + "z"]),
        "syntheticDataMode": lambda: model.session(sgd, syntheticDataMode=popart.SyntheticDataMode.Zeros),
        "needs enableGradientAccumulation": lambda: model.session(sgd, accumulationFactor=2),
        "one group of all weights": lambda: model.session(some),
        "has no value 'learningRate'": lambda: popart.SGD({"learningRate": 1}),
        "does not divide 3": lambda: popart.DataFlow(3, {model.y: Returns("EveryN", 2)}),
        "no array for the input": lambda: step(session, {}),
        "needs the size of": lambda: step(session, {model.x: x[:2]}),
        "needs a writable array of float32": lambda: session.run(popart.PyStepIO({model.x: x}, {})),
        "is not a weight": lambda: weight(session, model.y),
        "prepareDevice": lambda: step(unprepared, {model.x: x}),
        "does not run on IPUs": lambda: popart.DeviceManager().acquireAvailableDevice(1),
    }.items():
        with pytest.raises(popart.popart_exception, match=message):
            mistake()
    # No refused step has changed anything.
    model.assert_follows(session)
    with pytest.raises(AttributeError, match="no option 'accumulationFacter'"):
        model.session(sgd, accumulationFacter=2)


def test_the_manuals_examples_run_without_a_framework(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "popart.md").read_text(), re.DOTALL)
    blocked = "import sys; sys.modules.update(dict.fromkeys(['onnx', 'torch', 'PIL']))"
    subprocess.run([sys.executable, "-c", "\n".join([blocked, *blocks])], cwd=tmp_path, check=True)
    assert (tmp_path / "classifier.mlpackage").exists()
