"""Whole models that are written with `mb`."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from transom import _core
from transom._core import Error
from transom._inputs import RangeDim
from transom._mil import types
from transom._mil.var import Var, building, to_var

_symbol_numbers = itertools.count()


def get_new_symbol(name: str | None = None) -> RangeDim:
    """A flexible size for a `TensorSpec`. The `inputs` of `convert` can give it a range."""
    return RangeDim(symbol=name or f"is{next(_symbol_numbers)}")


class TensorSpec:
    """An input of a program. A flexible size is a `RangeDim`."""

    def __init__(self, shape: Sequence[int | RangeDim], dtype: Any = None) -> None:
        if not isinstance(shape, (list, tuple)) or not all(map(_is_size, shape)):
            raise Error(f"a shape is a tuple of sizes and RangeDims, not {shape!r}")
        self.shape = tuple(shape)
        self.dtype = types.nptype_from_builtin(dtype or types.fp32)


def _is_size(size: Any) -> bool:
    return isinstance(size, RangeDim) or (isinstance(size, (int, np.integer)) and 0 <= int(size) < 2**62)


class Program:
    """What `mb.program` makes of a function, and `convert` takes. Printing it shows the graph."""

    def __init__(self, function: Callable[..., Any], specs: Sequence[TensorSpec]) -> None:
        if not isinstance(specs, (list, tuple)) or not all(isinstance(spec, TensorSpec) for spec in specs):
            raise Error("input_specs must be a list of mb.TensorSpec")
        parameters = inspect.signature(function).parameters.values()
        names = [entry.name for entry in parameters if entry.default is entry.empty]
        if len(names) != len(specs):
            raise Error(f"the function takes {len(names)} inputs, but input_specs has {len(specs)}")

        ranges = dict.fromkeys(size for spec in specs for size in spec.shape if isinstance(size, RangeDim))
        symbols = {size: size.symbol or f"axis{number}" for number, size in enumerate(ranges)}
        sizes = {
            (name, size.lower_bound, None if size.upper_bound < 0 else size.upper_bound, size.default)
            for size, name in symbols.items()
        }
        if len(sizes) != len(set(symbols.values())):
            raise Error("a symbol is given two different ranges or defaults")
        inputs = [
            (name, [symbols[s] if isinstance(s, RangeDim) else int(s) for s in spec.shape], np.dtype(spec.dtype).name)
            for name, spec in zip(names, specs, strict=True)
        ]

        def body(builder: _core.MilBuilder, values: list[_core.Value]) -> list[tuple[str, _core.Value]]:
            with building(builder):
                outputs = returned_vars(function(*map(Var, values, names)))
                return [(var.name, builder.cast(var._value(), np.dtype(var.dtype).name)) for var in outputs]

        self._built = _core.build_program(inputs, sorted(sizes), body)

    def __str__(self) -> str:
        return self._built.text()


def returned_vars(result: Any) -> list[Var]:
    if result is None:
        raise Error("the function returns nothing; it has to return a Var, or a tuple of them")
    return [to_var(item) for item in (result if isinstance(result, (list, tuple)) else [result])]
