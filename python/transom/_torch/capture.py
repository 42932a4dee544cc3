"""Turns an `nn.Module` into a graph, by export or by trace."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from transom._core import Error
from transom._inputs import RangeDim
from transom._request import Input
from transom._torch.nesting import Arguments, Path, result_leaves


class FlatModule(torch.nn.Module):
    """Takes and returns plain tensors, which both ways of capturing can handle whatever the model's own types are."""

    def __init__(self, model: torch.nn.Module, arguments: Arguments, paths: Sequence[Path] | None = None) -> None:
        super().__init__()
        self.model = model
        self.training = False
        self._arguments = arguments
        self._paths = paths

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # A trace makes tensors of sizes, so it finds more of them than there are when the model runs by itself.
        found = dict(result_leaves(self._arguments.call(self.model, inputs)))
        return tuple(found[path] for path in self._paths or found)


def invent_examples(model: torch.nn.Module, inputs: Sequence[Input]) -> tuple[torch.Tensor, ...]:
    """Seeded floats in the model's own precision, and integers of 1, at the default sizes."""
    if not inputs or any(entry.shape is None for entry in inputs):
        raise Error("to convert an nn.Module, give example_inputs, or inputs with a shape for each")
    usual_float = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    generator = torch.Generator().manual_seed(0)

    def invent(entry: Input) -> torch.Tensor:
        shape = [size.default if isinstance(size, RangeDim) else size for size in entry.shape or ()]
        dtype = torch.from_numpy(np.zeros((), entry.dtype or np.float32)).dtype
        if dtype.is_floating_point or dtype.is_complex:
            return torch.rand(shape, generator=generator, dtype=dtype if dtype.is_complex else usual_float)
        return torch.ones(shape, dtype=torch.int64 if dtype == torch.int32 else dtype)

    return tuple(map(invent, inputs))


def fitted_examples(tensors: Sequence[torch.Tensor], inputs: Sequence[Input]) -> tuple[torch.Tensor, ...]:
    """Copies at the sizes to capture with. PyTorch fixes any size of 1, so a flexible axis gets at least 2."""
    chosen: dict[str | None, int] = {}

    def size_for(size: int | RangeDim, given: int) -> int:
        if not isinstance(size, RangeDim):
            return size
        highest = size.upper_bound if size.upper_bound >= 0 else max(given, size.default, 2)
        wanted = given if size.lower_bound <= given <= highest else size.default
        return chosen.setdefault(size.symbol, min(max(wanted, 2), highest))

    copies = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
    for position, entry in enumerate(inputs[: len(copies)]):
        tensor = copies[position]
        for axis, size in enumerate(entry.shape or () if len(entry.shape or ()) == tensor.dim() else ()):
            length = size_for(size, tensor.shape[axis])
            if tensor.shape[axis] not in (0, length):
                tensor = tensor.index_select(axis, torch.arange(length) % tensor.shape[axis])
        copies[position] = tensor
    return tuple(copies)


def flexible_sizes(examples: Sequence[torch.Tensor], inputs: Sequence[Input]) -> Any:
    """The `dynamic_shapes` of an export."""

    def dim_for(size: RangeDim) -> Any:
        return torch.export.Dim.DYNAMIC(min=size.lower_bound, max=None if size.upper_bound < 0 else size.upper_bound)

    shapes: Any = torch.export.ShapesCollection()
    for tensor, entry in zip(examples, inputs, strict=False):
        shapes[tensor] = {
            axis: dim_for(size)
            for axis, size in enumerate(entry.shape or ())
            if isinstance(size, RangeDim) and size.lower_bound != size.upper_bound
        }
    return shapes


def export(
    model: FlatModule, examples: tuple[torch.Tensor, ...], inputs: Sequence[Input]
) -> torch.export.ExportedProgram:
    with torch.no_grad():
        return torch.export.export(model, examples, dynamic_shapes=flexible_sizes(examples, inputs))


def trace(model: FlatModule, examples: tuple[torch.Tensor, ...]) -> Any:
    # The tracer warns of every place where it may have frozen something. Verification finds those where it did.
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        return torch.jit.trace(model, examples, check_trace=False)
