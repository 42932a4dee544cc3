"""Losses and optimizers, and their spelling as the core's options."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from transom._core import Error

_LOSSES = ("identity", "l1", "mse", "nll", "cross_entropy")
_OPTIMIZERS = ("sgd", "adam", "adamw", "adamax", "lamb", "adagrad", "rmsprop", "centered_rmsprop", "adadelta")


@dataclass(frozen=True)
class Loss:
    """What training makes small."""

    kind: str
    """"identity", "l1", "mse", "nll" of log-probabilities, or "cross_entropy" of logits."""
    output: str | None = None
    """The name of any tensor. By default the model's first output."""
    reduction: str = "mean"
    """"mean" or "sum"."""
    ignore_index: int | None = None
    """A target that does not count. By default -100, as in PyTorch."""
    axis: int = 1
    """Where the classes are."""


@dataclass(frozen=True)
class SGD:
    """As `torch.optim.SGD`. With `dampen_first_step`, the velocity starts at zero, as in PopART."""

    learning_rate: float
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False
    dampen_first_step: bool = False


@dataclass(frozen=True)
class Adam:
    """As `torch.optim.Adam`, which adds the weight decay to the gradient."""

    learning_rate: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0
    bias_correction: bool = True


@dataclass(frozen=True)
class AdamW(Adam):
    """As `torch.optim.AdamW`, which shrinks the weights apart from the gradient."""

    weight_decay: float = 1e-2


@dataclass(frozen=True)
class PopartRule:
    """The optimizers that only `transom.popart` offers, with the fields of the core's `Optimizer`."""

    kind: str
    learning_rate: float
    weight_decay: float
    decouples_decay: bool
    epsilon: float
    beta2: float
    beta1: float = 0.9
    momentum: float = 0
    bias_correction: bool = True
    most_weight_norm: float = 10
    is_as_in_tensorflow: bool = False


Optimizer = SGD | Adam | PopartRule
Optimizers = Optimizer | Mapping[str, Optimizer] | None


def number(name: str, value: Any) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise Error(f"{name} must be a finite number, not {value!r}")
    return float(value)


def integer(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or abs(operator.index(value)) >= 2**63:
        raise Error(f"{name} must be an integer of at most 63 bits, not {value!r}")
    return operator.index(value)


def loss_options(loss: Loss | str | None) -> dict[str, Any] | None:
    if loss is None:
        return None
    loss = loss if isinstance(loss, Loss) else Loss(loss)
    if loss.kind not in _LOSSES:
        raise Error(f"the loss must be one of {list(_LOSSES)}, not {loss.kind!r}")
    if loss.reduction not in ("mean", "sum"):
        raise Error(f"the reduction must be 'mean' or 'sum', not {loss.reduction!r}")
    return {
        "kind": _LOSSES.index(loss.kind),
        "output": str(loss.output or ""),
        "sums": loss.reduction == "sum",
        "axis": integer("axis", loss.axis),
        "ignore_index": None if loss.ignore_index is None else integer("ignore_index", loss.ignore_index),
    }


def by_pattern(optimizers: Optimizers) -> dict[str, Optimizer]:
    return {} if optimizers is None else dict(optimizers) if isinstance(optimizers, Mapping) else {"*": optimizers}


def optimizer_options(optimizers: Optimizers) -> list[dict[str, Any]]:
    return [{"weights": str(pattern), **_settings(entry)} for pattern, entry in by_pattern(optimizers).items()]


def _settings(optimizer: Optimizer) -> dict[str, Any]:
    if not isinstance(optimizer, (SGD, Adam, PopartRule)):
        raise Error(f"an optimizer must be transom's SGD, Adam or AdamW, not a {type(optimizer).__name__}")
    settings = dict(vars(optimizer))
    if isinstance(optimizer, Adam):
        if not isinstance(optimizer.betas, (tuple, list)) or len(optimizer.betas) != 2:
            raise Error(f"betas must be two numbers, not {optimizer.betas!r}")
        settings["beta1"], settings["beta2"] = settings.pop("betas")
    kind = settings.pop(
        "kind", "adamw" if isinstance(optimizer, AdamW) else "adam" if isinstance(optimizer, Adam) else "sgd"
    )
    return {"kind": _OPTIMIZERS.index(kind)} | {name: number(name, value) for name, value in settings.items()}
