"""What a conversion checked and found."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal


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


@dataclass(frozen=True)
class KeptOp:
    """A source op that stays in float32 in a float16 model."""

    place: str
    reason: Literal["overflow", "underflow", "drift", "selected"]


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
    capture: Literal["export", "trace"] | None
    """How an `nn.Module` was turned into a graph."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def parse_report(encoded: str, text: str, capture: Literal["export", "trace"] | None, notes: Sequence[str]) -> Report:
    fields = json.loads(encoded)
    fields["checks"] = tuple(Check(**check) for check in fields["checks"])
    fields["kept_in_fp32"] = tuple(KeptOp(**op) for op in fields["kept_in_fp32"])
    fields["warnings"] = (*fields["warnings"], *notes)
    heading = {None: "", "export": "Captured with torch.export\n", "trace": "Captured with torch.jit.trace\n"}[capture]
    return Report(**fields, capture=capture, _text=heading + text + "".join(f"Note: {note}\n" for note in notes))
