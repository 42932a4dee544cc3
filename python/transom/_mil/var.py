"""Values of the graph that is being built, and where they can be used."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial, partialmethod
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from transom import _core
from transom._arrays import pack, unpack
from transom._core import Error
from transom._mil import types

# MIL has no such types. The graph keeps them, so nothing is lost by showing the nearest that MIL has.
_SHOWN_AS = {"int64": "int32", "float64": "float32", "bfloat16": "float32"}


@dataclass(eq=False)
class Block:
    """A program, the definition of an op, or a branch or loop inside one."""

    builder: _core.MilBuilder
    outer: Block | None
    names: dict[str, int]


_current: ContextVar[Block | None] = ContextVar("block", default=None)


def current_block() -> Block:
    block = _current.get()
    if block is None:
        raise Error("mb can only be used inside a function that is decorated with mb.program or register_torch_op")
    return block


@contextlib.contextmanager
def building(builder: _core.MilBuilder | None = None) -> Iterator[None]:
    """Opens a block: in a new graph, or without a builder, inside the current block."""
    if builder is None:
        outer = current_block()
        token = _current.set(Block(outer.builder, outer, outer.names))
    else:
        token = _current.set(Block(builder, None, {}))
    try:
        yield
    finally:
        _current.reset(token)


def new_name(op: str) -> str:
    counts = current_block().names
    counts[op] = counts.get(op, -1) + 1
    return f"{op}_{counts[op]}"


class Var:
    """A tensor in the graph, or a string. `shape` holds an int for each fixed size, and a `Symbol` for each other."""

    def __init__(self, held: _core.Value | str, name: str) -> None:
        self.name = name
        self._held = held
        self._block = current_block()
        self._dtype = "str" if isinstance(held, str) else held.dtype()
        self.dtype = types.nptype_from_builtin(_SHOWN_AS.get(self._dtype, self._dtype))
        self.shape: tuple[int | Symbol, ...] = tuple(
            size if isinstance(size, int) else Symbol(size, partial(self._size, axis))
            for axis, size in enumerate([] if isinstance(held, str) else held.shape())
        )
        self.rank = len(self.shape)

    @cached_property
    def val(self) -> Any:
        """A NumPy array or scalar, or a string. None if the value depends on the model's inputs."""
        if isinstance(self._held, str):
            return self._held
        contents = self._value().contents()
        return None if contents is None else unpack(*contents)[()]

    def set_name(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"%{self.name}: {types.builtin_to_string(self.dtype)}{list(self.shape)}"

    def _value(self) -> _core.Value:
        """The only way to the graph, which may be gone once the value's block has ended."""
        block = _current.get()
        while block is not None and block is not self._block:
            block = block.outer
        if block is None:
            raise Error(f"{self!r} is used outside the function, branch or loop that made it")
        if isinstance(self._held, str):
            raise Error(f"the string {self._held!r} is given where a tensor is needed")
        return self._held

    def _size(self, axis: int) -> Var:
        value = self._value()
        return Var(self._block.builder.size(value, axis), new_name("size"))


class Symbol:
    """A flexible size. It can be given to `mb` wherever an int can vary, and has `+`, `-`, `*`, `//` and `%`."""

    def __init__(self, text: str, build: Callable[[], Var]) -> None:
        self._text = text
        self._build = build

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def _combine(self, op: str, swapped: bool, other: Any) -> int | Symbol:
        if not isinstance(other, (Integral, Symbol)):
            raise Error(f"the flexible size {self} only combines with integers; for {other!r}, use an op of mb")
        x, y = (other, self) if swapped else (self, other)

        def build() -> Var:
            operands = {"x": [to_var(x)._value()], "y": [to_var(y)._value()]}
            name = new_name(op)
            return Var(current_block().builder.op(op, operands, name)[0], name)

        (size,) = build()._value().sizes() or [f"{op}({x}, {y})"]
        return size if isinstance(size, int) else Symbol(size, build)

    __add__ = __radd__ = partialmethod(_combine, "add", False)
    __mul__ = __rmul__ = partialmethod(_combine, "mul", False)
    __sub__, __rsub__ = partialmethod(_combine, "sub", False), partialmethod(_combine, "sub", True)
    __floordiv__ = partialmethod(_combine, "floor_div", False)
    __rfloordiv__ = partialmethod(_combine, "floor_div", True)

    def __neg__(self) -> int | Symbol:
        return self._combine("mul", False, -1)

    def __mod__(self, other: int | Symbol) -> Any:
        return self - self // other * other

    def _refuse(self, *_: Any) -> NoReturn:
        raise Error(f"the size {self} is flexible, so Python cannot have its value; compute with the ops of mb")

    __index__ = __int__ = __float__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __truediv__ = _refuse


def to_var(given: Any) -> Var:
    """Takes a Var, a flexible size, a list of them and of numbers, or anything that NumPy can read."""
    if isinstance(given, Var):
        return given
    if isinstance(given, Symbol):
        return given._build()
    builder, name = current_block().builder, new_name("const")
    if isinstance(given, str):
        return Var(given, name)
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = given.tolist()
    if isinstance(given, (list, tuple)) and any(isinstance(item, (Var, Symbol)) for item in given):
        parts = [to_var(item)._value() for item in given]
        return Var(builder.op("concat", {"values": parts, "axis": [to_var(0)._value()]}, name)[0], name)
    is_empty_list = isinstance(given, (list, tuple)) and not given
    try:
        _, dtype, shape, contents = pack(name, np.zeros(0, np.int64) if is_empty_list else given)
    except Error:
        raise Error(f"{given!r} is not a Var, a number or an array of numbers") from None
    return Var(builder.constant(dtype, shape, contents.tobytes()), name)
