"""Has the core write one or more functions as a file."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from transom import _core
from transom._arrays import Packed, Unpacked
from transom._model import Model
from transom._progress import ProgressLine
from transom._report import parse_report
from transom._request import Request
from transom._scratch import ScratchFolder
from transom._settings import Settings
from transom._source import Source

Convertible = _core.ModelSource | _core.BuiltProgram | _core.TrainingSession


@dataclass(frozen=True)
class Function:
    """What the core's `FunctionSource` is made from."""

    model: Convertible
    request: str
    sample: Sequence[Packed]
    more_samples: Sequence[Sequence[Packed]]
    original: Callable[[list[Unpacked]], list[Packed] | str] | None
    name: str = "main"
    fixed_functions: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    has_enough_samples: bool = False
    has_half_states: bool = False


def encode_request(request: Request, source: Source, options: Mapping[str, Any]) -> str:
    return json.dumps({**request.options(source.input_names, source.output_names, source.buffer_prefix), **options})


def write_module(
    functions: Sequence[Function],
    sources: Sequence[Source],
    settings: Settings,
    progress: ProgressLine,
    metadata: Mapping[str, str] | None = None,
) -> Model:
    folder = ScratchFolder()
    written = folder.path / f"model{settings.suffix}"
    outcome = _core.convert(list(functions), dict(metadata or {}), written, settings.may_use_fp16, progress.show)
    notes = dict.fromkeys(note for source in sources for note in source.notes)
    result = Model(written, compute_units=settings.compute_units)
    result.report, result._folder = parse_report(*outcome, sources[0].capture, list(notes)), folder
    return result
