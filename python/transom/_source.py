"""A model as a file that the core reads, with what only its live form knows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Literal

from transom._arrays import Packed, Unpacked
from transom._inputs import InputRequest, OutputRequest


@dataclass(frozen=True)
class Source:
    path: Path
    samples: Sequence[Packed]
    original: Callable[[list[Unpacked]], list[Packed] | str] | None = None
    """Runs the live model. It returns the reason if that fails."""
    capture: Literal["export", "trace"] | None = None
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    notes: Sequence[str] = ()

    def named_inputs(self, requests: Sequence[InputRequest]) -> list[InputRequest]:
        """The requests, with the model's own names where they have none."""
        padded = [*requests, *[("", None, None)] * (len(self.input_names) - len(requests))]
        return [(r[0] or own, r[1], r[2]) for r, own in zip(padded, _extended(self.input_names, padded), strict=True)]

    def named_outputs(self, requests: Sequence[OutputRequest]) -> list[OutputRequest]:
        padded = [*requests, *[("", None)] * (len(self.output_names) - len(requests))]
        return [(r[0] or own, r[1]) for r, own in zip(padded, _extended(self.output_names, padded), strict=True)]


def _extended(names: Sequence[str], like: Sequence[object]) -> list[str]:
    return [name or "" for name, _ in zip_longest(names, like)]
