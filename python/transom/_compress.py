"""`compress`, and what all calls that compress a model share."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from transom import _core
from transom._arrays import Packed, listed_samples, pack_samples
from transom._compression_report import CompressionReport, parse_compression
from transom._core import Error
from transom._goal import encode_goal
from transom._model import Model, pixels_of
from transom._progress import ProgressLine
from transom._report import warn_of_notes
from transom._scratch import ScratchFolder


class CompressedModel(Model):
    """Keeps the written file, of which `save` makes a copy. `write` writes it, and returns the report."""

    report: CompressionReport  # type: ignore[assignment]

    def __init__(self, original: Model, write: Callable[[_core.ModelSource, Path], str]) -> None:
        source, folder = original._with_edits()._source, ScratchFolder()
        path = folder.path / f"model{source.extension if source.is_writable else '.mlpackage'}"
        report = parse_compression(json.loads(write(source, path)))
        super().__init__(path, compute_units=original.compute_unit, function_name=original.function_name)
        self._folder, self.report = folder, report


def compress(
    model: Model | str | os.PathLike[str],
    *,
    samples: Iterable[Any] | None = None,
    weight_bits: int | None = None,
    activation_bits: int | None = None,
    max_error: float | None = None,
    palettes: bool = False,
    report: str | os.PathLike[str] | None = None,
) -> CompressedModel:
    """Makes a converted model smaller, with calibration, and measures the error on samples that it held back.

    Args:
        model: An ML Program, a Core AI model or an ONNX model, or its path. It is left as it is.
        samples: Some dozens of real inputs. Each is a tuple by position, or a dict by name.
        weight_bits: From 2 to 8.
        activation_bits: 8.
        max_error: The limit on each output's error: its divergence for logits, and otherwise its relative error. By
            default those are 0.25 nats and 0.2. Without `weight_bits`, the result is the smallest within it.
        palettes: Whether weights become indices into a table, which the Neural Engine prefers, and not integers.
        report: Where to write the report as a web page.

    Raises:
        VerificationError: The result is beyond the limit.
    """
    goal = encode_goal(weight_bits, activation_bits, max_error, palettes)
    result = calibrated(Model(model) if isinstance(model, (str, os.PathLike)) else model, goal, samples, report)
    warn_of_notes(result.report)
    return result


def expect_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise Error(
            f"the model must come from transom's convert, load or MLModel, and cannot be a {type(model).__name__}"
        )


def calibrated(
    model: Model,
    goal: Mapping[str, Any],
    samples: Iterable[Any] | None,
    page: str | os.PathLike[str] | None = None,
    selects: Callable[[str, str], bool] | None = None,
) -> CompressedModel:
    expect_model(model)
    packed = [_packed(model, sample) for sample in listed_samples(samples)]
    with ProgressLine() as progress:
        arguments = json.dumps(goal), packed, os.fspath(page or ""), selects, progress.show
        return CompressedModel(model, lambda source, path: _core.calibrate(source, path, *arguments))


def _packed(model: Model, sample: Any) -> list[Packed]:
    layouts = model._traits["input_images"]
    if isinstance(sample, Mapping):
        return pack_samples({name: pixels_of(name, value, layouts.get(name)) for name, value in sample.items()})
    values = list(sample) if isinstance(sample, (tuple, list)) else [sample]
    for position, name in enumerate(model.input_names[: len(values)]):
        values[position] = pixels_of(name, values[position], layouts.get(name))
    return pack_samples(values)
