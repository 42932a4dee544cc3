"""What a conversion checked and found."""

from __future__ import annotations

import inspect
import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from transom._compression_report import CompressionReport, parse_compression
from transom._placement import Placement, parse_placement


class ConversionWarning(UserWarning):
    """A note in a conversion's report."""


@dataclass(frozen=True)
class Check:
    """One run of the source and of the written file on the same inputs."""

    kind: str
    sizes: str
    samples: str
    reference: str
    outcome: Literal["passed", "failed", "not_run"]
    error: float | None
    tolerance: float
    detail: str
    translation_error: float | None
    """For a file in float16, the error of the same graph before it was narrowed."""
    fault: Literal["none", "capture", "translation", "precision"]


@dataclass(frozen=True)
class KeptOp:
    """A source op that stays in float32 in a float16 model."""

    place: str
    reason: str
    op: str
    module: str
    line: str


@dataclass(frozen=True)
class HalfShare:
    """How much of a float16 model really is float16, from 0 to 1."""

    weights: float
    ops: float


@dataclass(frozen=True)
class Report:
    """`str()` gives the text that the command line prints."""

    target: str
    chose_oldest_target: bool
    device_rules_checked: bool
    verified: bool
    checks: tuple[Check, ...]
    kept_in_fp32: tuple[KeptOp, ...]
    warnings: tuple[str, ...]
    conditions: tuple[str, ...]
    float16: HalfShare | None
    compression: CompressionReport | None
    placements: tuple[Placement, ...]
    """For an ML Program or Core AI: one for each function, the default first."""
    capture: Literal["export", "trace"] | None
    """How an `nn.Module` was turned into a graph."""
    _text: str = field(repr=False)

    @property
    def placement(self) -> Placement | None:
        return self.placements[0] if self.placements else None

    def __str__(self) -> str:
        return self._text


def parse_report(encoded: str, text: str, capture: Literal["export", "trace"] | None, notes: Sequence[str]) -> Report:
    fields = json.loads(encoded)
    fields["checks"] = tuple(Check(**check) for check in fields["checks"])
    fields["kept_in_fp32"] = tuple(KeptOp(**op) for op in fields["kept_in_fp32"])
    # The core puts its gravest note first, and gives each a line at the start of the text.
    lines = text.splitlines(keepends=True)
    lines.insert(len(fields["warnings"]), "".join(f"Note: {note}\n" for note in notes))
    fields["warnings"] = (*fields["warnings"], *notes)
    fields["conditions"] = tuple(fields["conditions"])
    fields["float16"] = fields["float16"] and HalfShare(**fields["float16"])
    fields["compression"] = fields["compression"] and parse_compression(fields["compression"])
    fields["placements"] = tuple(map(parse_placement, fields["placements"]))
    ending = {None: "", "export": "Captured with torch.export\n", "trace": "Captured with torch.jit.trace\n"}[capture]
    return Report(**fields, capture=capture, _text="".join(lines) + ending)


def warn_of_notes(report: Report | CompressionReport) -> None:
    """Each warning points at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "transom":
        frame, level = frame.f_back, level + 1
    compression = getattr(report, "compression", None)
    for note in (*report.warnings, *(compression.warnings if compression else ())):
        warnings.warn(note, ConversionWarning, stacklevel=level)
