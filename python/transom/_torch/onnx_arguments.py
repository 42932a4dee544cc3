"""Turns the arguments of `torch.onnx.export` into those of `convert`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from transom._core import Error
from transom._inputs import RangeDim, Shape, TensorType
from transom._torch.nesting import Arguments, tensors_in
from transom._torch.preserving import buffers_of, preserving
from transom._torch.running import summary
from transom._torch.scripts import with_numbers_as_tensors

Axes = dict[int, Any]
"""What is said of each flexible axis of one tensor: a name, a `Dim`, a hint such as `Dim.DYNAMIC`, or nothing."""

_LARGEST_BOUND = 2**31


@contextlib.contextmanager
def in_mode(model: Any, training: Any) -> Iterator[None]:
    mode = (
        {None: "EVAL", False: "EVAL", True: "TRAINING"}[training]
        if isinstance(training, bool | None)
        else getattr(training, "name", None)
    )
    if mode not in ("EVAL", "TRAINING", "PRESERVE"):
        raise Error(f"training must be a torch.onnx.TrainingMode, not {training!r}")
    changes = isinstance(model, torch.nn.Module) and mode != "PRESERVE"
    before = [(module, module.training) for module in model.modules() if hasattr(module, "training")] if changes else []
    try:
        for module, _ in before:
            module.training = mode == "TRAINING"
        yield
    finally:
        for module, was_training in before:
            module.training = was_training


class Example:
    """The example call of an export."""

    def __init__(self, model: Any, args: Any, kwargs: Mapping[str, Any] | None) -> None:
        args = args if isinstance(args, tuple) else (args,)
        if not kwargs and args and isinstance(args[-1], dict):
            args, kwargs = args[:-1], args[-1]
        self._model = model
        if isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction)) and not kwargs:
            args = with_numbers_as_tensors(model, args)
        self._args, self._kwargs = args, dict(kwargs or {})
        self.arguments: Any = self._by_name() if kwargs else args

    @functools.cached_property
    def _flat(self) -> Arguments:
        return Arguments(self.arguments, getattr(self._model, "forward", None))

    def describe(
        self, input_names: Sequence[str], output_names: Sequence[str], dynamic_axes: Any, dynamic_shapes: Any
    ) -> list[TensorType]:
        if isinstance(self._model, torch.export.ExportedProgram) or not self.arguments:
            if dynamic_axes or dynamic_shapes:
                raise Error("flexible axes need example arguments, and an ExportedProgram already has its own")
            return [TensorType(name) for name in input_names]
        tensors = self._flat.tensors
        names = [*input_names[: len(tensors)], *self._flat.names[len(input_names) :]]
        if dynamic_shapes:
            axes = self._from_dynamic_shapes(dynamic_shapes)
        else:
            axes = _from_dynamic_axes(dynamic_axes or {}, names, output_names)
        sizes = _Sizes()
        return [TensorType(n, sizes.shape(n, t.shape, a)) for n, t, a in zip(names, tensors, axes, strict=True)]

    def with_empty_sizes(self, inputs: Sequence[TensorType]) -> list[TensorType] | None:
        """The inputs with a lower bound of 0 for sizes such as that of a past, or None if there are no such sizes."""
        shapes = [list(entry.shape.shape) if isinstance(entry.shape, Shape) else [] for entry in inputs]
        sizes = {size.symbol: size for shape in shapes for size in shape if isinstance(size, RangeDim)}
        emptied = {
            name: RangeDim(0, size.upper_bound, size.default, name)
            for name, size in sizes.items()
            if size.lower_bound == 1 and len(sizes) > 1 and self._runs_without(size, shapes, list(sizes.values()))
        }
        widened = ([emptied.get(s.symbol, s) if isinstance(s, RangeDim) else s for s in shape] for shape in shapes)
        return (
            [TensorType(entry.name, shape) for entry, shape in zip(inputs, widened, strict=True)] if emptied else None
        )

    def _runs_without(self, empty: RangeDim, shapes: Sequence[Sequence[int | RangeDim]], sizes: list[RangeDim]) -> bool:
        """Whether the model gives elements in all its results when a size is 0, which an empty batch does not."""
        from transom._torch.capture import FlatModule, resized

        others = {size.default for size in sizes if size is not empty}

        def value(size: int | RangeDim) -> int:
            if not isinstance(size, RangeDim):
                return size
            # A mask is as long as the past and the present together.
            return (
                size.default - empty.default
                if size is empty or size.default - empty.default in others
                else size.default
            )

        tensors = [resized(x, list(map(value, shape))) for x, shape in zip(self._flat.tensors, shapes, strict=True)]
        objects = [self._model, *(leaf for leaf in self._flat.leaves if not isinstance(leaf, torch.Tensor))]
        try:
            with preserving(buffers_of(self._model), objects), torch.no_grad(), torch.random.fork_rng(devices=[]):
                return all(result.numel() > 0 for result in FlatModule(self._model, self._flat)(*tensors))
        except Exception:
            return False

    def _by_name(self) -> dict[str, Any]:
        parameters = inspect.signature(getattr(self._model, "forward", lambda: None)).parameters.values()
        names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        if len(names) < len(self._args):
            raise Error("with keyword arguments, each of args must be a named parameter of forward")
        return {**dict(zip(names, self._args, strict=False)), **self._kwargs}

    def _from_dynamic_shapes(self, shapes: Any) -> list[Axes]:
        if isinstance(shapes, Mapping):
            arguments = self._by_name()
            if unknown := set(shapes) - set(arguments):
                raise Error(f"dynamic_shapes names {sorted(unknown)}, but the arguments are {list(arguments)}")
            axes = list(_tensor_axes(arguments, shapes))
        else:
            axes = list(_tensor_axes([*self._args, *self._kwargs.values()], shapes))
        is_undecided = any(dim == torch.export.Dim.AUTO for entry in axes for dim in entry.values())
        return self._without_fixed(axes) if is_undecided else axes

    def _without_fixed(self, axes: list[Axes]) -> list[Axes]:
        """Only an export shows which of the axes that are `Dim.AUTO` the model fixes."""
        from transom._torch.capture import FlatModule

        tensors, auto = tuple(tensor.clone() for tensor in self._flat.tensors), torch.export.Dim.AUTO
        try:
            shapes = (tuple(dict.fromkeys(entry, auto) for entry in axes),)
            program = torch.export.export(FlatModule(self._model, self._flat), tensors, dynamic_shapes=shapes)
        except Exception as error:
            raise Error(f"Dim.AUTO needs a model that torch.export can capture: {summary(error)}") from error
        found = [node.meta["val"].shape for node in program.graph.find_nodes(op="placeholder")][-len(tensors) :]
        return [
            {axis: dim for axis, dim in entry.items() if dim != auto or not str(shape[axis]).isdigit()}
            for entry, shape in zip(axes, found, strict=True)
        ]


def _from_dynamic_axes(given: Mapping[str, Any], names: Sequence[str], output_names: Sequence[str]) -> list[Axes]:
    for unknown in sorted(set(given) - {*names, *output_names}):
        warnings.warn(f"dynamic_axes names {unknown!r}, which is not among the inputs {list(names)}", stacklevel=4)
    entries = [given.get(name, ()) for name in names]
    return [dict(entry) if isinstance(entry, Mapping) else dict.fromkeys(entry) for entry in entries]


def _tensor_axes(value: Any, spec: Any) -> Iterator[Axes]:
    """Walks an argument and its entry of `dynamic_shapes` together."""
    if isinstance(value, torch.Tensor):
        pairs = spec.items() if isinstance(spec, Mapping) else enumerate(spec or ())
        yield {a: dim for a, dim in pairs if not isinstance(dim, (int, type(None))) and dim != torch.export.Dim.STATIC}
        return
    parts = pytree.tree_leaves(value, is_leaf=lambda part: part is not value)
    if len(parts) == 1 and parts[0] is value:
        # The tensors of any other object are described by a list, however that is nested.
        tensors = tensors_in(value)
        entries = pytree.tree_leaves(spec, is_leaf=lambda part: not isinstance(part, list)) if spec else []
        if tensors and entries and len(entries) != len(tensors):
            raise Error(f"dynamic_shapes has {len(entries)} entries for the {len(tensors)} tensors of an object")
        for tensor, entry in zip(tensors, entries or [None] * len(tensors), strict=False):
            yield from _tensor_axes(tensor, entry)
        return
    if isinstance(spec, Mapping) and isinstance(value, Mapping):
        spec = [spec.get(key) for key in value]
    if spec is not None and (not isinstance(spec, (tuple, list)) or len(spec) != len(parts)):
        raise Error(f"dynamic_shapes has {spec!r} for {len(parts)} arguments or elements")
    for part, entry in zip(parts, spec or [None] * len(parts), strict=True):
        yield from _tensor_axes(part, entry)


class _Sizes:
    """Axes of one name share a size, unless the example shows that they differ."""

    def __init__(self) -> None:
        self._named: dict[str, tuple[int, RangeDim]] = {}

    def shape(self, tensor: str, sizes: Sequence[int], axes: Axes) -> list[int | RangeDim]:
        shape: list[int | RangeDim] = list(sizes)
        for axis, dim in axes.items():
            if not isinstance(axis, int) or not -len(sizes) <= axis < len(sizes):
                raise Error(f"the input {tensor!r} has no axis {axis!r}")
            name = dim if isinstance(dim, str) else getattr(dim, "__name__", f"{tensor}_dim{axis % len(sizes)}")
            shape[axis] = self._size(re.sub(r"^(?=\d)|\W+", "_", name, flags=re.ASCII), dim, sizes[axis])
        return shape

    def _size(self, name: str, dim: Any, given: int) -> RangeDim:
        while name in self._named and self._named[name][0] != given:
            name += "_"
        lowest, highest = max(getattr(dim, "min", None) or 0, min(given, 1)), getattr(dim, "max", None)
        highest = int(highest) if highest is not None and highest < _LARGEST_BOUND else -1
        size = RangeDim(lowest, highest, default=max(given, lowest, 1), symbol=name)
        return self._named.setdefault(name, (given, size))[1]
