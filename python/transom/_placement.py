"""Where a function is predicted to run, by published rules. Nothing of it is measured on a device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Chip:
    name: str
    regions: int
    """The stretches on the Neural Engine that hold products, with other ops between them."""
    share: float
    """Of the multiply-adds."""


@dataclass(frozen=True)
class Departure:
    """The ops that leave the Neural Engine for one reason, in one module."""

    rule: str
    reason: str
    cure: str
    chips: str
    """The generations that it applies to. Empty for all."""
    count: int
    matters: bool
    """Whether it costs more than some work before the first layer or after the last."""
    op: str
    module: str
    line: str


@dataclass(frozen=True)
class Placement:
    function: str
    chips: tuple[Chip, ...]
    convolution_share: float
    leaves: tuple[Departure, ...]
    _text: str = field(repr=False)

    @property
    def regions(self) -> int:
        """On the generation that has the most."""
        return max(chip.regions for chip in self.chips)

    @property
    def share(self) -> float:
        """On the generation that keeps the least."""
        return min(chip.share for chip in self.chips)

    def __str__(self) -> str:
        return self._text


def parse_placement(fields: dict[str, Any]) -> Placement:
    chips = tuple(Chip(**chip) for chip in fields["chips"])
    leaves = tuple(Departure(**departure) for departure in fields["leaves"])
    return Placement(fields["function"], chips, fields["convolution_share"], leaves, fields["text"])
