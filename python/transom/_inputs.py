"""Descriptions of a model's inputs, with coremltools' names and defaults."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom._core import Error

InputRequest = tuple[str, "list[int | str] | None", "str | None"]
SizeRequest = tuple[str, int, "int | None", "int | None"]
OutputRequest = tuple[str, "str | None"]


def _size(value: Any, what: str) -> int:
    try:
        size = operator.index(value)
    except TypeError:
        raise Error(f"{what} must be an integer, not {value!r}") from None
    if not 0 <= size < 2**62:
        raise Error(f"{what} cannot be {size}; a flexible size is a RangeDim")
    return size


class RangeDim:
    """A size between two bounds, both included. Axes that share one object, or one `symbol`, are equal.

    An `upper_bound` of -1 keeps the model's own limit. The default size is `lower_bound` unless given.
    """

    def __init__(
        self, lower_bound: int = 1, upper_bound: int = -1, default: int | None = None, symbol: str | None = None
    ) -> None:
        self.lower_bound = _size(lower_bound, "lower_bound")
        self.upper_bound = -1 if upper_bound == -1 else _size(upper_bound, "upper_bound")
        self.default = self.lower_bound if default is None else _size(default, "default")
        self.symbol = symbol
        if self.default < self.lower_bound or 0 <= self.upper_bound < self.default:
            raise Error(f"{self!r} does not hold its default")

    def __repr__(self) -> str:
        return f"RangeDim({self.lower_bound}, {self.upper_bound}, default={self.default}, symbol={self.symbol!r})"


class TensorType:
    """Renames, reshapes or retypes the model's input at the same position. What is None stays as it is."""

    def __init__(
        self, name: str | None = None, shape: Sequence[int | RangeDim] | None = None, dtype: Any = None
    ) -> None:
        self.name = name
        self.shape = (
            None if shape is None else tuple(s if isinstance(s, RangeDim) else _size(s, "a size") for s in shape)
        )
        try:
            self.dtype = None if dtype is None else np.dtype(dtype).type
        except TypeError:
            raise Error(f"dtype must be a NumPy type, not {dtype!r}") from None

    def __repr__(self) -> str:
        return f"TensorType(name={self.name!r}, shape={self.shape}, dtype={self.dtype})"


def to_requests(inputs: Sequence[TensorType]) -> tuple[list[InputRequest], list[SizeRequest]]:
    if not isinstance(inputs, (list, tuple)) or not all(isinstance(entry, TensorType) for entry in inputs):
        raise Error("inputs must be a list of TensorType")
    ranges = [size for entry in inputs for size in entry.shape or () if isinstance(size, RangeDim)]
    taken = {size.symbol for size in ranges}
    unused = (name for number in itertools.count() if (name := f"size{number}") not in taken)
    names = {size: size.symbol or next(unused) for size in dict.fromkeys(ranges)}

    sizes: dict[str, SizeRequest] = {}
    for size, name in names.items():
        request = (name, size.lower_bound, None if size.upper_bound == -1 else size.upper_bound, size.default)
        if sizes.setdefault(name, request) != request:
            raise Error(f"the symbol {name!r} is given two different ranges or defaults")

    def to_request(entry: TensorType) -> InputRequest:
        shape = None if entry.shape is None else [names[s] if isinstance(s, RangeDim) else s for s in entry.shape]
        return entry.name or "", shape, None if entry.dtype is None else np.dtype(entry.dtype).name

    return [to_request(entry) for entry in inputs], list(sizes.values())


def to_output_requests(outputs: Sequence[TensorType]) -> list[OutputRequest]:
    if not isinstance(outputs, (list, tuple)) or not all(isinstance(entry, TensorType) for entry in outputs):
        raise Error("outputs must be a list of TensorType")
    if any(entry.shape is not None for entry in outputs):
        raise Error("an output cannot be given a shape: it follows from the inputs")
    return [(entry.name or "", None if entry.dtype is None else np.dtype(entry.dtype).name) for entry in outputs]
