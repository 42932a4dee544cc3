"""PopART's adaptive optimizers against PyTorch's, and their state in a saved model."""

import numpy as np
import onnx
import pytest
import torch
from onnx_support import floats
from popart_support import assert_same, declare, prepared, step, weight

import transom.popart as popart

L2 = popart.WeightDecayMode.L2Regularization
SHARED = {"defaultLearningRate": 0.05, "defaultWeightDecay": 0.1, "defaultEps": 1e-4}
THEIRS = {"lr": 0.05, "weight_decay": 0.1, "eps": 1e-4}


class Lamb(torch.optim.AdamW):
    def step(self):
        (w,) = self.param_groups[0]["params"]
        before = w.detach().clone()
        super().step()
        direction = (before - w.detach()) / THEIRS["lr"]
        w.data = before - THEIRS["lr"] * before.norm().clamp(max=1.5) / direction.norm() * direction


def adaptive(mode, **values):
    return popart.Adaptive(SHARED | {"defaultAlpha": 0.9} | values, popart.AdaptiveMode[mode], L2)


PAIRS = {
    "AdaGrad": (lambda: adaptive("AdaGrad"), lambda w: torch.optim.Adagrad(w, **THEIRS)),
    "RMSProp": (
        lambda: adaptive("RMSProp", defaultMomentum=0.5),
        lambda w: torch.optim.RMSprop(w, alpha=0.9, momentum=0.5, **THEIRS),
    ),
    "Centered": (
        lambda: adaptive("CenteredRMSProp"),
        lambda w: torch.optim.RMSprop(w, alpha=0.9, centered=True, **THEIRS),
    ),
    "AdaDelta": (lambda: adaptive("AdaDelta"), lambda w: torch.optim.Adadelta(w, rho=0.9, **THEIRS)),
    "AdaMax": (lambda: popart.Adam(SHARED, popart.AdamMode.AdaMax, L2), lambda w: torch.optim.Adamax(w, **THEIRS)),
    "Lamb": (lambda: popart.Adam(SHARED | {"maxWeightNorm": 1.5}, popart.AdamMode.Lamb), lambda w: Lamb(w, **THEIRS)),
    "Adam": (lambda: popart.Adam(SHARED), lambda w: torch.optim.AdamW(w, **THEIRS)),
    "SGD": (
        lambda: popart.SGD({"defaultLearningRate": 0.05, "defaultMomentum": 0.8}),
        lambda w: torch.optim.SGD(w, 0.05, 0.8),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_steps_match_pytorch_across_a_saved_model(name, tmp_path):
    ours, theirs = PAIRS[name]
    builder, start = popart.Builder(), floats(3, 2)
    (x,) = declare(builder, floats(4, 3))
    w = builder.addInitializedInputTensor(start)
    loss = builder.aiGraphcore.identityloss([builder.aiOnnx.sin([builder.aiOnnx.matmul([x, w])])])
    expected = torch.tensor(start, requires_grad=True)
    optimizer = theirs([expected])
    for _ in range(2):
        session = prepared(builder, [loss], loss, ours())
        for batch in floats(3, 4, 3):
            step(session, {x: batch})
            optimizer.zero_grad()
            (torch.tensor(batch) @ expected).sin().mean().backward()
            optimizer.step()
        assert_same([weight(session, w)], [expected], rtol=1e-3, atol=1e-4)
        session.modelToHost(path := tmp_path / "m.onnx")
        builder = popart.Builder(path)
    prefix = popart.reservedAcclPrefix() if name == "SGD" else popart.reservedAccl1Prefix()
    stored = {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}
    assert np.abs(onnx.numpy_helper.to_array(stored[prefix + w])).min() > 0
    assert builder.getTrainableTensorIds() == [w]
