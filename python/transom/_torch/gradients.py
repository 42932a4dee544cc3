"""Exports a module that calls `torch.autograd.grad`, with the backward pass as ordinary ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.export._trace import _export
from torch.overrides import TorchFunctionMode

from transom._core import Error
from transom._torch.capture import FlatModule
from transom._torch.lowering import with_forms

aten = torch.ops.aten


class _KeptGraphs(TorchFunctionMode):
    """The exporter walks the autograd graph once more."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **{**(kwargs or {}), **({"retain_graph": True} if func is torch.autograd.grad else {})})


def _convolution_backward(
    gradient: Any, x: Any, weight: Any, _: Any, stride: Any, padding: Any, dilation: Any, *rest: Any
) -> Any:
    is_transposed, _, groups, wanted = rest
    if any(wanted[1:]):
        raise Error("the gradient of a convolution can be taken by its input, but not by its weights")
    if is_transposed:
        return aten.convolution(gradient, weight, None, stride, padding, dilation, False, [0], groups), None, None
    axes = zip(x.shape[2:], gradient.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    unread = [size + 2 * p - (count - 1) * s - (k - 1) * d - 1 for size, count, k, s, p, d in axes]
    return aten.convolution(gradient, weight, None, stride, padding, dilation, True, unread, groups), None, None


def _max_pool_backward(gradient: Any, x: Any, *rest: Any) -> Any:
    return torch.zeros_like(x).flatten(-2).scatter_add(-1, rest[-1].flatten(-2), gradient.flatten(-2)).view_as(x)


def export_with_gradients(
    module: Any, args: Sequence[Any], kwargs: dict[str, Any], dynamic_shapes: Any
) -> torch.export.ExportedProgram:
    """Takes the arguments of `torch.export.export`."""
    assert isinstance(module, FlatModule)
    detaching = module.register_forward_hook(lambda _, __, results: tuple(result.detach() for result in results))
    try:
        with module.inside(_KeptGraphs()):
            # Only below autograd does an export see the ops of a backward pass.
            program = _export(module, tuple(args), kwargs, dynamic_shapes, strict=False, pre_dispatch=False)
    finally:
        detaching.remove()
    forms: dict[Any, Callable[..., Any]] = {
        op: form for op, form in decomposition_table.items() if "backward" in str(op)
    }
    forms[aten.convolution_backward.default] = _convolution_backward
    forms[aten.max_pool2d_with_indices_backward.default] = _max_pool_backward
    return with_forms(program, forms)
