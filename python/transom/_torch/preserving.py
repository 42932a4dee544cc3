"""Undoes what a call does to a model and to the objects that it is given."""

from __future__ import annotations

import contextlib
import logging
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

Buffers = dict[str, tuple[Any, str]]
"""For each buffer's full name, the mapping that holds it and its key there. A call may put another tensor there."""

# A module may hold a tokenizer, a trainer or a data set, whose depths are not its own.
_DEEPEST = 5
_LONGEST = 10_000
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, logging.Logger, torch.jit.ScriptModule)
_MACHINERY = frozenset(vars(torch.nn.Module())) - {"_buffers", "training"}


def buffers_of(model: Any) -> Buffers:
    modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
    places = ((path, module._buffers, key, value) for path, module in modules for key, value in module._buffers.items())
    return {f"{path}.{key}".lstrip("."): (held, key) for path, held, key, value in places if value is not None}


def attributes_of(value: Any) -> dict[str, Any]:
    """Those in the object's `__dict__` and in its slots. Classes, functions and the like have none that count."""
    if isinstance(value, _NOT_DATA):
        return {}
    found = dict(getattr(value, "__dict__", ()))
    for kind in reversed(type(value).__mro__):
        slots = vars(kind).get("__slots__", ())
        for slot in [slots] if isinstance(slots, str) else slots:
            name = f"_{kind.__name__}{slot}" if slot.startswith("__") else slot
            if not slot.endswith("__") and hasattr(value, name):
                found[name] = getattr(value, name)
    return found


def set_attribute(value: Any, name: str, part: Any) -> None:
    """Passes by `__setattr__`, with which frozen dataclasses refuse and modules register."""
    if isinstance(getattr(type(value), name, None), types.MemberDescriptorType):
        object.__setattr__(value, name, part)
    else:
        vars(value)[name] = part


def _are_identical(first: Iterable[Any], second: Iterable[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _layers_of(value: Any) -> Any:
    """What changes when a lazy module builds itself, which has to last."""
    return (type(value), *value._parameters, *value._modules) if isinstance(value, torch.nn.Module) else None


class Snapshot:
    """The buffers, and all that can be reached from `roots`: attributes, containers, and the elements of arrays."""

    def __init__(self, buffers: Buffers, roots: Iterable[Any] = ()) -> None:
        self._buffers = [(held, key, held[key]) for held, key in buffers.values()]
        self._seen: set[int] = set()
        self._arrays: list[tuple[Any, Any]] = []
        self._containers: list[tuple[Any, Any]] = []
        self._objects: list[tuple[Any, dict[str, Any], Any]] = []
        for value in (*(buffer for _, _, buffer in self._buffers), *roots):
            self._add(value, 0)

    def _add(self, value: Any, depth: int) -> None:
        if value is None or isinstance(value, (str, int, float, torch.nn.Parameter)) or id(value) in self._seen:
            return
        depth = 0 if isinstance(value, torch.nn.Module) else depth
        if depth > _DEEPEST:
            return
        self._seen.add(id(value))
        parts: Iterable[Any] = ()
        if isinstance(value, torch.Tensor):
            if value.layout == torch.strided and not value.is_meta and not torch.nn.parameter.is_lazy(value):
                self._arrays.append((value, value.detach().clone()))
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.dtype.kind in "biufc":
                self._arrays.append((value, value.copy()))
        elif isinstance(value, (dict, list, set, deque, tuple)):
            if len(value) <= _LONGEST:
                parts = list(value.values() if isinstance(value, dict) else value)
                self._containers.append((value, dict(value) if isinstance(value, dict) else parts))
        elif not isinstance(value, _NOT_DATA):
            attributes = attributes_of(value)
            self._objects.append((value, attributes, _layers_of(value)))
            parts = attributes.values()
            if isinstance(value, torch.nn.Module):
                parts = [*(part for name, part in attributes.items() if name not in _MACHINERY), *value.children()]
        for part in parts:
            self._add(part, depth + 1)

    def restore(self) -> list[str]:
        """Returns the names of what had changed, other than the contents of buffers."""
        changed = []
        for value, attributes, layers in self._objects:
            now = attributes_of(value)
            names = [name for name in {**attributes, **now} if now.get(name, self) is not attributes.get(name, self)]
            for name in names if _layers_of(value) == layers else ():
                if name in attributes:
                    set_attribute(value, name, attributes[name])
                else:
                    object.__delattr__(value, name)
                changed.append(f"{type(value).__name__}.{name}")
        for container, items in self._containers:
            if isinstance(container, dict):
                keys = [key for key in {**items, **container} if container.get(key, self) is not items.get(key, self)]
                changed += map(str, keys)
                if keys:
                    container.clear()
                    container.update(items)
            elif not isinstance(container, tuple) and not _are_identical(container, items):
                container.clear()
                container.update(items) if isinstance(container, set) else container.extend(items)
                changed.append(f"a {type(container).__name__}")
        for held, key, buffer in self._buffers:
            held[key] = buffer
        buffers = {id(buffer) for _, _, buffer in self._buffers}
        for array, contents in self._arrays:
            if _restore_elements(array, contents) and id(array) not in buffers:
                changed.append("a tensor that is no buffer")
        return changed


def _restore_elements(array: Any, contents: Any) -> bool:
    # Batch norm updates its statistics without counting a write, so the contents have to be compared.
    if isinstance(array, np.ndarray):
        has_changed = not np.array_equal(array, contents, equal_nan=True)
        if has_changed:
            array[...] = contents
        return has_changed
    if torch.equal(array, contents) or torch.equal(array.nan_to_num(), contents.nan_to_num()):
        return False
    with torch.no_grad():
        array.copy_(contents) if array.shape == contents.shape else array.set_(contents)
    return True


@contextlib.contextmanager
def preserving(buffers: Buffers, roots: Iterable[Any] = ()) -> Iterator[None]:
    """Undoes what happens inside, such as an update of the running statistics, or a cache that grows."""
    snapshot = Snapshot(buffers, roots)
    try:
        yield
    finally:
        snapshot.restore()
