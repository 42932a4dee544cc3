"""Maps the flat inputs of a converted model to the arguments of TorchScript, as the core's reader does."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from transom._core import Error

_NUMBERS: dict[str, tuple[Callable[[Any], Any], torch.dtype]] = {
    "int": (int, torch.int64),
    "float": (float, torch.float32),
    "bool": (bool, torch.bool),
}


def _forward(model: Any) -> Any:
    return model if isinstance(model, torch.jit.ScriptFunction) else model.forward


def _parameters(model: Any) -> list[Any]:
    return list(_forward(model).schema.arguments[0 if isinstance(model, torch.jit.ScriptFunction) else 1 :])


def _open_parameters(model: Any, fixed: Collection[str]) -> list[Any]:
    return [parameter for parameter in _parameters(model) if parameter.name not in fixed]


def with_numbers_as_tensors(model: Any, examples: Any, fixed: Collection[str] = ()) -> Any:
    """The examples in the order of the parameters, with a scalar tensor for each Python number, which is an input.

    Numbers at the end that equal their defaults are left out. Parameters that are `fixed` have no example.
    """
    parameters = _open_parameters(model, fixed)
    names = [parameter.name for parameter in parameters]
    if isinstance(examples, Mapping):
        if unknown := [name for name in examples if name not in names]:
            raise Error(f"example_inputs names {unknown}, but the arguments are {names}")
        reached = parameters[: max(map(names.index, examples), default=-1) + 1]
        if missing := [p.name for p in reached if p.name not in examples and not p.has_default_value()]:
            raise Error(f"example_inputs lacks {missing}")
        values = [examples.get(p.name, p.default_value) for p in reached]
    else:
        values = list(examples) if isinstance(examples, (tuple, list)) else [examples]
        if len(values) > len(names):
            raise Error(f"example_inputs has {len(values)} arguments, but the model takes {names}")

    while values and _is_default(values[-1], parameters[len(values) - 1]):
        values.pop()
    given = tuple(_as_tensors(value, p.type) for value, p in zip(values, parameters, strict=False))
    return dict(zip(names, given, strict=False)) if isinstance(examples, Mapping) else given


def absent_arguments(model: Any, examples: Any, fixed: Collection[str]) -> list[str]:
    """Those that are None among examples from `with_numbers_as_tensors`."""
    values = examples.values() if isinstance(examples, Mapping) else examples
    return [p.name for p, value in zip(_open_parameters(model, fixed), values, strict=False) if value is None]


def _fixed_value(parameter: Any, value: Any) -> Any:
    kind = parameter.type.getElementType() if isinstance(parameter.type, torch.OptionalType) else parameter.type
    if value is not None and str(kind) not in _NUMBERS:
        raise Error(f'the argument "{parameter.name}" is a {kind}, and only a number or None can be fixed')
    return value if value is None else _NUMBERS[str(kind)][0](value)


def _is_default(value: Any, parameter: Any) -> bool:
    is_plain = isinstance(value, (int, float, str)) and parameter.has_default_value()
    return value is None or (is_plain and bool(value == parameter.default_value))


def _as_tensors(value: Any, kind: Any) -> Any:
    while isinstance(kind, (torch.OptionalType, torch.ListType)):
        kind = kind.getElementType()
    dtype = _NUMBERS[str(kind)][1] if str(kind) in _NUMBERS else None
    return pytree.tree_map(
        lambda leaf: torch.tensor(leaf, dtype=dtype) if isinstance(leaf, (int, float, np.generic)) else leaf, value
    )


def script_call(model: Any, keys: Callable[[int], str], fixed: Mapping[str, Any]) -> Callable[..., Any]:
    """Nests flat tensors as the annotations say. A list or a dict takes all that are left.

    `keys` gives the key of the input at a position. Tensors get the dtypes that the model was traced with, or floats
    that of its weights. Floats stay floats where the trace had integers, if the model then runs.
    """
    values = {p.name: _fixed_value(p, fixed[p.name]) for p in _parameters(model) if p.name in fixed}

    def call(*tensors: torch.Tensor) -> Any:
        pairs = zip(tensors, _traced_dtypes(model), strict=False)
        if any(tensor.is_floating_point() and not dtype.is_floating_point for tensor, dtype in pairs):
            with contextlib.suppress(RuntimeError):
                return call_with(tensors, keeps_floats=True)
        return call_with(tensors, keeps_floats=False)

    def call_with(tensors: Sequence[torch.Tensor], *, keeps_floats: bool) -> Any:
        left = list(tensors)
        traced, usual = _traced_dtypes(model), _usual_float(model)

        def take(kind: Any) -> Any:
            position = len(tensors) - len(left)
            if isinstance(kind, torch.OptionalType):
                return take(kind.getElementType()) if left else None
            if isinstance(kind, torch.TupleType):
                return tuple(take(element) for element in kind.elements())
            if isinstance(kind, torch.ListType):
                return [take(kind.getElementType()) for _ in iter(lambda: bool(left), False)]
            if isinstance(kind, torch.DictType):
                positions = iter(lambda: len(tensors) - len(left), len(tensors))
                return {keys(first): take(kind.getValueType()) for first in positions}
            tensor = left.pop(0)
            if str(kind) in _NUMBERS:
                return _NUMBERS[str(kind)][0](tensor.item())
            is_kept = keeps_floats and tensor.is_floating_point()
            if position < len(traced) and (traced[position].is_floating_point or not is_kept):
                return tensor.to(traced[position])
            return tensor.to(usual) if usual is not None and tensor.is_floating_point() else tensor

        def argument(p: Any) -> Any:
            if p.name in values:
                return values[p.name]
            return take(p.type) if left or not p.has_default_value() else p.default_value

        # By position where possible, since a trace may give several parameters one name.
        taken = [(p, argument(p)) for p in _parameters(model)]
        return model(*(x for p, x in taken if not p.kwarg_only), **{p.name: x for p, x in taken if p.kwarg_only})

    return call


def _traced_dtypes(model: Any) -> Sequence[torch.dtype]:
    if isinstance(model, torch.jit.ScriptModule) and "forward" in (recorded := model._c._retrieve_traced_inputs()):
        return [leaf.dtype for leaf in pytree.tree_leaves(list(recorded["forward"]))]
    kinds = [value.type() for value in _forward(model).graph.inputs() if not isinstance(value.type(), torch.ClassType)]
    dtypes = [kind.dtype() if isinstance(kind, torch.TensorType) else None for kind in kinds]
    return [] if None in dtypes else dtypes  # type: ignore[return-value]


def _usual_float(model: Any) -> torch.dtype | None:
    counts: Counter[torch.dtype] = Counter()
    for tensor in (*model.parameters(), *model.buffers()) if isinstance(model, torch.nn.Module) else ():
        if tensor.is_floating_point():
            counts[tensor.dtype] += tensor.numel()
    return counts.most_common(1)[0][0] if counts else None
