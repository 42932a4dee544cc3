"""Control over which ops are computed in float16."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from transom._core import Error

__all__ = ["FP16ComputePrecision"]


ScopeSource = Enum("ScopeSource", "TORCHSCRIPT_MODULE_TYPE TORCHSCRIPT_MODULE_NAME")


@dataclass(frozen=True)
class Operation:
    op_type: str
    """As in ML Program, such as "conv" or "reduce_mean"."""
    name: str
    module: str
    """Its path in the source, such as "encoder.layers.0"."""
    source_op: str
    """Such as "aten::conv2d"."""

    @property
    def scopes(self) -> dict[ScopeSource, list[str]]:
        """The modules around the op, and then the kind of the source's op, or its own name."""
        modules = self.module.split(".") if self.module else []
        return {
            ScopeSource.TORCHSCRIPT_MODULE_TYPE: [*modules, re.sub(r"^aten(::|\.)", "", self.source_op)],
            ScopeSource.TORCHSCRIPT_MODULE_NAME: [*modules, self.name],
        }


class FP16ComputePrecision:
    """A `compute_precision` of float16, except for the ops for which `op_selector` is false."""

    def __init__(self, op_selector: Callable[[Operation], bool] | None = None) -> None:
        if op_selector is not None and not callable(op_selector):
            raise Error("op_selector must be a function that takes an op and returns a bool")
        self.op_selector = op_selector

    def selects(self, op_type: str, name: str, module: str, source_op: str) -> bool:
        return self.op_selector is None or bool(self.op_selector(Operation(op_type, name, module, source_op)))
