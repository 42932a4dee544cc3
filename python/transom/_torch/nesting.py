"""Turns nested arguments and results into flat lists of named tensors, and back."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from transom._core import Error, leaf_names

Path = tuple[str, ...]
_DEEPEST = 16


class Arguments:
    """An example call. Its tensors are the inputs, and everything else in it is fixed."""

    def __init__(self, examples: Any, function: Callable[..., Any] | None = None) -> None:
        """`examples` is one argument, a tuple or list of them, or a dict of keyword arguments."""
        args: tuple[Any, ...]
        if isinstance(examples, Mapping):
            args, kwargs = (), dict(examples)
        else:
            args, kwargs = tuple(examples) if isinstance(examples, (tuple, list)) else (examples,), {}
        with_paths, self._tree = pytree.tree_flatten_with_path((args, kwargs))
        self._leaves = [torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf for _, leaf in with_paths]
        self.tensors = [leaf.detach() for leaf in self._leaves if isinstance(leaf, torch.Tensor)]
        if not self.tensors:
            raise Error("example_inputs holds no tensor or NumPy array")
        self.by_keyword = bool(kwargs)
        self.is_flat = not kwargs and all(isinstance(argument, (torch.Tensor, np.ndarray)) for argument in args)

        parameters = _positional_names(function, len(args))
        paths = [
            (path[1].key if kwargs else parameters[path[1].idx], *map(_key_name, path[2:]))  # type: ignore[attr-defined]
            for (path, _), leaf in zip(with_paths, self._leaves, strict=True)
            if isinstance(leaf, torch.Tensor)
        ]
        self.names = leaf_names(paths, [])

    def call(self, function: Callable[..., Any], tensors: Iterable[torch.Tensor]) -> Any:
        fresh = iter(tensors)
        leaves = [next(fresh) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        return function(*args, **kwargs)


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
