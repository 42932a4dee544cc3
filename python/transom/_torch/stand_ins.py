"""Stands in for parts of Python and PyTorch while a module is captured, where they would lose what a path needs."""

from __future__ import annotations

import builtins
import contextlib
import linecache
import math
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import torch


def _is_symbolic(args: Sequence[Any]) -> bool:
    if len(args) == 1 and isinstance(args[0], torch.Tensor):
        return args[0].dtype != torch.bool
    return len(args) == 1 and isinstance(args[0], (torch.SymInt, torch.SymFloat))


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


class _StandIn(type):
    """Makes a class pass for the builtin one that it replaces."""

    real: type

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.real)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.real)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.real

    def __hash__(cls) -> int:
        return hash(cls.real)


class _Int(metaclass=_StandIn):
    real = int

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return torch.sym_int(_number(*args)) if _is_symbolic(args) else int(*args, **kwargs)


class _Float(metaclass=_StandIn):
    real = float

    def __new__(cls, *args: Any) -> Any:
        return torch.sym_float(_number(*args)) if _is_symbolic(args) else float(*args)


class _Range(metaclass=_StandIn):
    """Fixes the number of iterations, and not the bounds."""

    real = range

    def __new__(cls, *args: Any) -> Any:
        start, stop, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
        if not any(isinstance(argument, torch.SymInt) for argument in args):
            return range(*args)
        count = torch.sym_max(0, (stop - start + step + (-1 if step > 0 else 1)) // step)
        return [start + index * step for index in range(count)]


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() > 0 else len(value)


class _Math:
    def __getattr__(self, name: str) -> Any:
        return getattr(math, name)

    @staticmethod
    def sqrt(value: Any) -> Any:
        return torch.sym_sqrt(_number(value)) if _is_symbolic([value]) else math.sqrt(value)


_BUILTINS: dict[str, Any] = {"int": _Int, "float": _Float, "range": _Range, "len": _length}


@contextlib.contextmanager
def symbolic_builtins(files: Iterable[tuple[dict[str, Any], str]]) -> Iterator[None]:
    """`len`, `int`, `float`, `range` and `math.sqrt` fix a size, but not in these files, given with their globals."""
    with contextlib.ExitStack() as undo:
        for scope, filename in files:
            source = "".join(linecache.getlines(filename))
            for name, stand_in in _BUILTINS.items():
                # No stand-in passes a test of identity, or is taken for a dtype.
                is_compared = re.search(rf"(\bis( not)? |dtype ?= ?|\.(to|astype|type)\(){name}\b", source)
                if not is_compared and name not in scope and scope is not vars(builtins):
                    scope[name] = stand_in
                    undo.callback(scope.pop, name)
            if scope.get("math") is math:
                scope["math"] = _Math()
                undo.callback(scope.update, math=math)
        yield


@contextlib.contextmanager
def caches_unrecorded(model: torch.nn.Module, states: Collection[str]) -> Iterator[None]:
    """A buffer that a call registers anew, and not as persistent, is a cache such as a table of rotary angles.

    PyTorch would export that as a write to the old buffer, which may not even have the same shape.
    """
    register = torch.nn.Module.register_buffer
    paths = {id(module): path for path, module in model.named_modules()}

    def register_buffer(module: torch.nn.Module, name: str, tensor: Any, persistent: bool = True) -> None:
        is_assigned = sys._getframe(1).f_code.co_name == "__setattr__"
        is_state = id(module) not in paths or f"{paths[id(module)]}.{name}".lstrip(".") in states
        if persistent or is_assigned or is_state or name not in module._buffers:
            return register(module, name, tensor, persistent)
        module._buffers[name] = tensor

    torch.nn.Module.register_buffer = register_buffer  # type: ignore[assignment, method-assign]
    try:
        yield
    finally:
        torch.nn.Module.register_buffer = register  # type: ignore[method-assign]


@contextlib.contextmanager
def idle_moves_skipped() -> Iterator[None]:
    """A call may move a layer to the device and dtype that it has already, which no capture can follow."""
    apply = torch.nn.Module._apply

    def _apply(module: torch.nn.Module, function: Any, recurse: bool = True) -> Any:
        pairs = ((tensor, function(tensor)) for tensor in (*module.parameters(recurse), *module.buffers(recurse)))
        is_move = sys._getframe(1).f_code.co_name in ("to", "cpu", "float", "type")
        if is_move and all((old.dtype, old.device) == (new.dtype, new.device) for old, new in pairs):
            return module
        return apply(module, function, recurse)  # type: ignore[no-untyped-call]

    torch.nn.Module._apply = _apply  # type: ignore[method-assign]
    try:
        yield
    finally:
        torch.nn.Module._apply = apply  # type: ignore[method-assign]


@contextlib.contextmanager
def symbolic_pooling() -> Iterator[None]:
    """PyTorch's `max_pool1d` fixes the length, which the form that also gives the indices does not."""
    pool = torch.max_pool1d
    torch.max_pool1d = lambda *args, **kwargs: torch.max_pool1d_with_indices(*args, **kwargs)[0]
    try:
        yield
    finally:
        torch.max_pool1d = pool


@contextlib.contextmanager
def symbolic_causality() -> Iterator[None]:
    """Attention refuses `is_causal=length > 1 and causal` where the first part is false, and so stays symbolic."""
    attend = torch.nn.functional.scaled_dot_product_attention

    def scaled_dot_product_attention(*args: Any, **kwargs: Any) -> torch.Tensor:
        def plain(value: Any) -> Any:
            return bool(value) if isinstance(value, torch.SymBool) else value

        return attend(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})

    torch.nn.functional.scaled_dot_product_attention = scaled_dot_product_attention
    try:
        yield
    finally:
        torch.nn.functional.scaled_dot_product_attention = attend
