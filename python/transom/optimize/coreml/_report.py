"""What a compression saved, and what it cost."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class WeightRecord:
    """A weight that the config selected. `name` and each of `ops` can be a key of `op_name_configs`."""

    name: str
    shape: list[int]
    ops: list[str]
    form: str
    skipped_because: str


@dataclass(frozen=True)
class CompressionReport:
    """`str()` gives the text that the command line prints."""

    bytes_before: int
    bytes_after: int
    weights: list[WeightRecord]
    output_errors: dict[str, float]
    """By output: the relative root mean square error, or for integers the share that differ."""
    sizes: str
    samples: str
    warnings: list[str]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def parse_report(encoded: str, text: str) -> CompressionReport:
    fields = json.loads(encoded)
    fields["weights"] = [WeightRecord(**weight) for weight in fields["weights"]]
    errors = fields["output_errors"]
    fields["output_errors"] = {name: math.inf if error is None else error for name, error in errors.items()}
    return CompressionReport(**fields, _text=text)
