"""Conditions on a model's flexible sizes, and the search for sizes that meet them."""

from __future__ import annotations

import functools
import itertools
import math
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from transom._inputs import RangeDim

Point = tuple[int, ...]
"""A value for each flexible size."""

_SIZE = re.compile(r"\bsize_(\d+)\b")
_LARGEST_TRIED = 2**24
_MOST_IN_A_ROW = 8192
_MOST_COMBINATIONS = 20000
_SAMPLED_POINTS = 1000
_SAMPLED_SPAN = 256


@dataclass(frozen=True)
class Guard:
    """A condition that a capture relied on. Its symbols are `size_0`, `size_1` and so on."""

    expression: Any
    line: str
    is_requirement: bool = False
    """Whether it is known that the model raises where it does not hold."""
    fixed: Any = None
    """The size, if this only holds it to the value that it had."""
    is_in_operator: bool = False

    @functools.cached_property
    def text(self) -> str:
        return _printed(self.expression)

    @functools.cached_property
    def positions(self) -> frozenset[int]:
        return frozenset(map(int, _SIZE.findall(self.text)))

    def negated(self) -> Guard:
        return replace(self, expression=~self.expression, fixed=None)

    def holds(self, point: Point) -> bool:
        try:
            return bool(_compiled(self.text)(point))
        except (ArithmeticError, ValueError):
            return False


def _printed(expression: Any) -> str:
    return str(PythonPrinter().doprint(expression))


@functools.lru_cache(maxsize=1024)
def _compiled(text: str) -> Callable[[Point], Any]:
    # The text is printed here from PyTorch's own expression, and holds no name that the user chose.
    function: Callable[[Point], Any] = eval(
        "lambda point: " + _SIZE.sub(r"point[\1]", text), {"math": math, "torch": torch}
    )
    return function


class Domain:
    """The sizes that a model is to take: a range for each, or a list of points.

    A search tries every value of a short range, but only likely ones of a long range or of several together. What it
    misses stays a guard of the converted model, so a miss never gives a wrong result.
    """

    def __init__(self, sizes: Sequence[RangeDim], listed: Sequence[Point] = ()) -> None:
        self.sizes, self.listed = sizes, listed
        self._bounds = [(s.lower_bound, _LARGEST_TRIED if s.upper_bound < 0 else s.upper_bound) for s in sizes]

    def find(self, guards: Sequence[Guard], near: Point) -> Point | None:
        """A point where all guards hold, given one where all but the last do. Sizes of 0 and 1 are the last choice."""
        if self.listed:
            found = [point for point in self.listed if all(guard.holds(point) for guard in guards)]
            return min(found, key=lambda point: sum(value < 2 for value in point), default=None)
        return _search(self._bounds, guards, near)

    def limits_for(self, guards: Sequence[Guard], near: Point) -> Iterator[str]:
        """The ends of ranges beyond which the guards can all hold."""
        for position in sorted(guards[-1].positions):
            lowest, highest = self._bounds[position]
            beyond = {f">= {lowest}": (1, lowest - 1), f"<= {highest}": (highest + 1, _LARGEST_TRIED)}
            for limit, (first, last) in beyond.items():
                bounds = [*self._bounds[:position], (first, last), *self._bounds[position + 1 :]]
                if first <= last and _search(bounds, guards, _moved(near, {position: first})) is not None:
                    yield f"size_{position} {limit}"

    def count_values(self, guard: Guard, context: Sequence[Guard], near: Point) -> int:
        """How many values the size that `guard` fixes takes in `context`, at least."""
        rows = (
            _moved(near, {position: value})
            for position in guard.positions
            for value in _candidates(self._bounds[position], near[position], ())
        )
        size = _compiled(_printed(guard.fixed))
        return len({size(point) for point in self.listed or rows if all(fact.holds(point) for fact in context)})

    def count_paths(self, guards: Sequence[Guard]) -> int:
        """An estimate: in how many ways the guards, but for requirements, come out at a sample of the sizes."""
        generator = random.Random(0)
        needed = [guard for guard in guards if guard.is_requirement and "==" not in guard.text]
        chosen = [guard for guard in guards if not guard.is_requirement]
        points = (
            tuple(generator.randint(lowest, min(highest, lowest + _SAMPLED_SPAN)) for lowest, highest in self._bounds)
            for _ in range(_SAMPLED_POINTS if len(chosen) > 4 else 0)
        )
        possible = (point for point in points if all(guard.holds(point) for guard in needed))
        return len({tuple(guard.holds(point) for guard in chosen) for point in possible})

    def range_around(self, guards: Sequence[Guard], point: Point, position: int) -> tuple[int, int]:
        """The values next to the point's own, for one size, at which the guards hold."""
        lowest, highest = self._bounds[position]

        def end(values: Iterable[int]) -> int:
            good = itertools.takewhile(lambda v: all(g.holds(_moved(point, {position: v})) for g in guards), values)
            return [point[position], *itertools.islice(good, _MOST_IN_A_ROW)][-1]

        return end(range(point[position], lowest - 1, -1)), end(range(point[position], highest + 1))

    def spell(self, text: str) -> str:
        """The text with the user's names for the sizes."""
        return _SIZE.sub(lambda match: str(self.sizes[int(match[1])].symbol), text)


def _moved(point: Point, values: dict[int, int]) -> Point:
    return tuple(values.get(position, value) for position, value in enumerate(point))


def _candidates(bounds: tuple[int, int], near: int, guards: Iterable[Guard]) -> list[int]:
    """Values in a range, nearest first."""
    lowest, highest = bounds
    named = [int(number) for guard in guards for number in re.findall(r"\b\d+\b", guard.text)]
    marks = [near, highest, *named, *(2**power for power in range(25))]
    values = {
        *range(lowest, min(highest, lowest + _MOST_IN_A_ROW) + 1),
        *(m + step for m in marks for step in (-1, 0, 1)),
    }
    return sorted((value for value in values if lowest <= value <= highest), key=lambda value: abs(value - near))


def _thinned(values: Sequence[int], count: int) -> list[int]:
    """The nearest values, the smallest, and others from all over the range."""
    ordered, share = sorted(values), max(count // 3, 1)
    spread = ordered[:: -max(len(ordered) // share, 1)]
    return list(dict.fromkeys([*values[:share], *ordered[:share], *spread]))


def _search(bounds: Sequence[tuple[int, int]], guards: Sequence[Guard], near: Point) -> Point | None:
    positions = set(guards[-1].positions)
    while linked := {p for guard in guards if guard.positions & positions for p in guard.positions} - positions:
        positions |= linked
    relevant = [guard for guard in reversed(guards) if guard.positions & positions]
    options = {}
    for position in sorted(positions):
        own = [guard for guard in relevant if guard.positions == {position}]
        tried = _candidates(bounds[position], near[position], relevant)
        before, after = near[:position], near[position + 1 :]
        values = [value for value in tried if all(guard.holds((*before, value, *after)) for guard in own)]
        if not values:
            return None
        options[position] = values

    count = int(_MOST_COMBINATIONS ** (1 / max(len(options), 1)))
    one_at_a_time = (_moved(near, {position: value}) for position, values in options.items() for value in values)
    combined = itertools.product(*(_thinned(values, count) for values in options.values()))
    together = (_moved(near, dict(zip(options, values, strict=True))) for values in combined)
    best, fewest = None, len(near) + 1
    for candidate in itertools.chain(one_at_a_time, together):
        if all(guard.holds(candidate) for guard in relevant):
            small = sum(candidate[position] < 2 for position in positions)
            if small == 0:
                return candidate
            if small < fewest:
                best, fewest = candidate, small
    return best
