"""A model as a file that the core reads, with what only its live form knows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from transom._arrays import Packed, Unpacked, pack_samples
from transom._core import BuiltProgram, TrainingSession


@dataclass(frozen=True)
class Source:
    path: Path
    samples: Sequence[Packed]
    original: Callable[[list[Unpacked]], list[Packed] | str] | None = None
    """Runs the live model. It returns the reason if that fails."""
    capture: Literal["export", "trace"] | None = None
    dialect: str | None = None
    """What coremltools calls this kind of live model."""
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    notes: Sequence[str] = ()
    buffer_prefix: str = ""
    """What the file puts before the name of each of the model's buffers."""
    pack_sample: Callable[[Any], list[Packed]] = pack_samples
    """Turns a further sample into the file's inputs."""
    built: BuiltProgram | TrainingSession | None = None
    """The model, if it is no file. `path` then only names it in messages."""
