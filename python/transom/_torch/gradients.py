"""Exports a module that calls `torch.autograd.grad` with its backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.export._trace import _export
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from transom._torch.capture import FlatModule


class _KeptGraphs(TorchFunctionMode):
    """The exporter walks the autograd graph once more."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **{**(kwargs or {}), **({"retain_graph": True} if func is torch.autograd.grad else {})})


def export_with_gradients(
    module: Any, args: Sequence[Any], kwargs: dict[str, Any], dynamic_shapes: Any
) -> torch.export.ExportedProgram:
    """Takes the arguments of `torch.export.export`."""
    assert isinstance(module, FlatModule)
    detaching = module.register_forward_hook(lambda _, __, results: tuple(result.detach() for result in results))
    try:
        # A fused attention has a fused backward op.
        with module.inside(_KeptGraphs()), sdpa_kernel(SDPBackend.MATH):
            # Only below autograd does an export see the ops of a backward pass.
            program: torch.export.ExportedProgram = _export(
                module, tuple(args), kwargs, dynamic_shapes, strict=False, pre_dispatch=False
            )
            return program
    finally:
        detaching.remove()
