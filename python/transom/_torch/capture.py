"""Prepares an `nn.Module` and its examples for an export or a trace."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from transom._core import Error
from transom._inputs import RangeDim
from transom._request import Input
from transom._torch.nesting import Arguments, Path, result_leaves


class OtherResultsError(Error):
    """A call gives other outputs than the one with the examples."""


class FlatModule(torch.nn.Module):
    """Takes and returns plain tensors, which both ways of capturing can handle whatever the model's own types are."""

    def __init__(self, model: torch.nn.Module, arguments: Arguments, paths: Sequence[Path] | None = None) -> None:
        super().__init__()
        self.model = model
        self.training = False
        self._arguments = arguments
        self._paths = paths
        self._around: tuple[contextlib.AbstractContextManager[Any], ...] = ()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with contextlib.ExitStack() as stack:
            for context in self._around:
                stack.enter_context(context)
            found = dict(result_leaves(self._arguments.call(self.model, inputs)))
        # A trace makes tensors of sizes, so it finds more of them than there are when the model runs by itself.
        if self._paths is not None and found.keys() != set(self._paths) and not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise OtherResultsError("the model returns other outputs than it does for the example")
        return tuple(found[path] for path in self._paths or found)

    @contextlib.contextmanager
    def inside(self, context: contextlib.AbstractContextManager[Any]) -> Iterator[None]:
        """Has each call enter `context`."""
        outer, self._around = self._around, (*self._around, context)
        try:
            yield
        finally:
            self._around = outer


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

    def fitted(tensor: torch.Tensor, shape: Sequence[int | RangeDim]) -> torch.Tensor:
        return resized(tensor, [size_for(size, given) for size, given in zip(shape, tensor.shape, strict=True)])

    return tuple(map(fitted, tensors, described_shapes(tensors, inputs)))


def described_shapes(tensors: Sequence[torch.Tensor], inputs: Sequence[Input]) -> list[list[int | RangeDim]]:
    """The shape that is asked of each tensor, or else its own. A range of one value is that value."""

    def plain(size: int | RangeDim) -> int | RangeDim:
        return size.lower_bound if isinstance(size, RangeDim) and size.lower_bound == size.upper_bound else size

    asked = [entry.shape for entry in inputs] + [None] * len(tensors)
    return [
        list(map(plain, shape if shape is not None and len(shape) == tensor.dim() else tensor.shape))
        for tensor, shape in zip(tensors, asked, strict=False)
    ]


def resized(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A copy that is cut, or repeats its elements. An empty tensor gives zeros."""
    if tensor.numel() == 0:
        return tensor.new_zeros(shape)
    for axis, length in enumerate(shape):
        if length != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(length) % tensor.shape[axis])
    return tensor.clone(memory_format=torch.contiguous_format)
