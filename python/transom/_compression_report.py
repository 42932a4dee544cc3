"""What a compression saved, and what it cost."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Choice:
    """One way to store a weight."""

    bits: int
    bytes: int
    error: float | None


@dataclass(frozen=True)
class WeightRecord:
    """A weight that the config selected. `name` and each of `ops` can be a key of `op_name_configs`."""

    name: str
    shape: list[int]
    ops: list[str]
    form: str
    skipped_because: str
    bits: int
    choices: list[Choice]
    """Those that calibrated compression tried. It took the one with `bits`."""


@dataclass(frozen=True)
class CompressionReport:
    """`str()` gives the text that the command line prints."""

    bytes_before: int
    bytes_after: int
    weights: list[WeightRecord]
    output_errors: dict[str, float]
    """By output: the relative root mean square error, or for integers the share that differ."""
    divergences: dict[str, float]
    """By output that may be logits: the mean Kullback-Leibler divergence in nats."""
    agreements: dict[str, float]
    """For the same outputs: how often the best class or token stays the best."""
    quantized_activations: int
    sizes: str
    samples: str
    warnings: list[str]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def parse_compression(fields: dict[str, Any]) -> CompressionReport:
    fields["weights"] = [
        WeightRecord(**weight | {"choices": [Choice(**choice) for choice in weight["choices"]]})
        for weight in fields["weights"]
    ]
    for key in ("output_errors", "divergences"):
        fields[key] = {name: math.inf if error is None else error for name, error in fields[key].items()}
    fields["_text"] = fields.pop("text")
    return CompressionReport(**fields)
