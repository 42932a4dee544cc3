"""Control over which ops are computed in float16."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from transom._core import Error

__all__ = ["FP16ComputePrecision"]


@dataclass(frozen=True)
class Operation:
    op_type: str
    """As in ML Program, such as "conv" or "reduce_mean"."""
    name: str


class FP16ComputePrecision:
    """A `compute_precision` of float16, except for the ops for which `op_selector` is false."""

    def __init__(self, op_selector: Callable[[Operation], bool] | None = None) -> None:
        if op_selector is not None and not callable(op_selector):
            raise Error("op_selector must be a function that takes an op and returns a bool")
        self.op_selector = op_selector

    def selects(self, op_type: str, name: str) -> bool:
        return self.op_selector is None or bool(self.op_selector(Operation(op_type, name)))
