"""Each function loads a model, checks its first losses against PyTorch's, and returns a function that takes a step."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks import files
from benchmarks.processes import thread_count
from benchmarks.runtimes import expect_close, inputs_beside

if TYPE_CHECKING:
    import torch

Step = Callable[[], float]
LEARNING_RATE, MOMENTUM = 1e-3, 0.9


def first_losses(step: Step) -> list[float]:
    """The third depends on two updates, and so on the momentum too."""
    return [step() for _ in range(3)]


def _checked(step: Step, model: Path) -> Step:
    expect_close(first_losses(step), np.load(model.with_name(files.EXPECTED)))
    return step


def pytorch_step(module: "torch.nn.Module", batch: "torch.Tensor", labels: "torch.Tensor") -> Step:
    import torch

    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE, MOMENTUM)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(batch), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.item()

    return step


def in_pytorch(path: Path) -> Step:
    import torch

    torch.set_num_threads(thread_count())
    batch, labels = map(torch.from_numpy, inputs_beside(path).values())
    return _checked(pytorch_step(torch.load(path, weights_only=False), batch, labels), path)


def in_transom(path: Path) -> Step:
    import transom

    batch, labels = inputs_beside(path).values()
    session = transom.TrainingSession(path, "cross_entropy", transom.SGD(LEARNING_RATE, MOMENTUM))
    return _checked(lambda: session.step(batch, labels).loss or 0.0, path)
