"""Turns nested arguments and results into flat lists of named tensors, and back."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from transom._core import Error, leaf_names
from transom._torch.preserving import attributes_of, set_attribute

Path = tuple[str, ...]
_DEEPEST = 16
_SEQUENCES = (list, tuple, deque)


class Arguments:
    """An example call. Its tensors are the inputs, in whatever objects they are, and everything else in it is fixed."""

    def __init__(self, examples: Any, function: Callable[..., Any] | None = None) -> None:
        """`examples` is one argument, a tuple or list of them, or a dict of keyword arguments."""
        args: tuple[Any, ...]
        if isinstance(examples, Mapping):
            args, kwargs = (), dict(examples)
        else:
            args, kwargs = tuple(examples) if isinstance(examples, (tuple, list)) else (examples,), {}
        with_paths, self._tree = pytree.tree_flatten_with_path((args, kwargs))
        self.leaves = [torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf for _, leaf in with_paths]
        parameters = _positional_names(function, len(args))
        found: list[tuple[Path, torch.Tensor]] = []
        self.constants: dict[str, Any] = {}
        for (keys, _), leaf in zip(with_paths, self.leaves, strict=True):
            argument = keys[1].key if kwargs else parameters[keys[1].idx]  # type: ignore[attr-defined]
            path = (argument, *map(_key_name, keys[2:]))
            found += _find_tensors(leaf, path)
            if isinstance(leaf, (int, float, str)):
                self.constants[".".join(map(str, path))] = leaf
        if not found:
            raise Error("example_inputs holds no tensor or NumPy array")
        self.tensors = [tensor.detach() for _, tensor in found]
        self.names = leaf_names([path for path, _ in found], [])
        self.by_keyword = bool(kwargs)
        self.has_objects = len(found) > sum(isinstance(leaf, torch.Tensor) for leaf in self.leaves)

    def nest(self, tensors: Iterable[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments and the keyword arguments, with these tensors. An object that holds any of them is a copy."""
        fresh = iter(tensors)
        leaves = [_with_tensors(leaf, (), lambda *_: next(fresh), {}) for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        return args, kwargs

    def call(self, function: Callable[..., Any], tensors: Iterable[torch.Tensor]) -> Any:
        args, kwargs = self.nest(tensors)
        return function(*args, **kwargs)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [tensor for _, tensor in _find_tensors(value, ())]


def _find_tensors(value: Any, path: Path) -> list[tuple[Path, torch.Tensor]]:
    found = []

    def note(place: Path, tensor: torch.Tensor) -> torch.Tensor:
        found.append((place, tensor))
        return tensor

    _with_tensors(value, path, note, {})
    return found


def _with_tensors(
    value: Any, path: Path, replace: Callable[[Path, torch.Tensor], torch.Tensor], copies: dict[int, Any]
) -> Any:
    """`value` with each tensor in it replaced. What holds no tensor is kept, and the rest is copied."""
    if isinstance(value, torch.Tensor):
        return replace(path, value)
    if id(value) in copies or not _holds_tensor(value, set()):
        return copies.get(id(value), value)
    items, attributes = _contents_of(value)
    if isinstance(value, tuple):
        parts = [_with_tensors(part, (*path, str(key)), replace, copies) for key, part in items]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    copies[id(value)] = twin = copy.copy(value)
    for key, part in items:
        twin[key] = _with_tensors(part, (*path, str(key)), replace, copies)
    for name, part in attributes.items():
        # Some containers show their items as attributes too.
        item = next((twin[key] for key, known in items if key == name and known is part), None)
        fresh = _with_tensors(part, (*path, name.strip("_")), replace, copies) if item is None else item
        set_attribute(twin, name, fresh)
    return twin


def _contents_of(value: Any) -> tuple[list[tuple[Any, Any]], dict[str, Any]]:
    """The items and the attributes. A module's tensors are weights, and no inputs."""
    if isinstance(value, torch.nn.Module):
        return [], {}
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, _SEQUENCES) else ()
    return list(items), attributes_of(value)


def _holds_tensor(value: Any, seen: set[int], depth: int = 0) -> bool:
    if isinstance(value, torch.Tensor):
        return True
    if id(value) in seen or depth > _DEEPEST:
        return False
    seen.add(id(value))
    items, attributes = _contents_of(value)
    return any(_holds_tensor(part, seen, depth + 1) for _, part in (*items, *attributes.items()))


def _positional_names(function: Callable[..., Any] | None, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values()) if function else []
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"input_{position}" for position in range(len(names), count)]


def _key_name(key: Any) -> str:
    return str(next(getattr(key, field) for field in ("key", "idx", "name") if hasattr(key, field)))


def result_leaves(result: Any, path: Path = (), *, takes_numbers: bool = True) -> Iterator[tuple[Path, torch.Tensor]]:
    """The tensors and numbers in a result. Of any other object, such as a cache, the tensors among its attributes."""
    if len(path) > _DEEPEST:
        raise Error(f"the model's result is nested too deeply, at {'.'.join(path)}")
    if isinstance(result, torch.Tensor):
        yield path, result
    elif isinstance(result, (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)):
        if takes_numbers:
            yield path, torch.scalar_tensor(result, dtype=_dtype_of_number(result))  # type: ignore[arg-type]
    else:
        parts, is_plain = _parts_of(result)
        for key, part in parts:
            yield from result_leaves(part, (*path, str(key)), takes_numbers=takes_numbers and is_plain)


def _dtype_of_number(number: Any) -> torch.dtype:
    if isinstance(number, (bool, torch.SymBool)):
        return torch.bool
    return torch.int64 if isinstance(number, (int, torch.SymInt)) else torch.float32


def _parts_of(value: Any) -> tuple[Iterable[tuple[Any, Any]], bool]:
    if isinstance(value, Mapping):
        return value.items(), True
    if isinstance(value, (tuple, list)):
        return zip(getattr(value, "_fields", range(len(value))), value, strict=True), True
    if dataclasses.is_dataclass(value):
        return ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value)), True
    if callable(value) or not hasattr(value, "__dict__"):
        return (), False
    return ((name, part) for name, part in vars(value).items() if not name.startswith("_")), False
