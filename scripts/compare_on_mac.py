"""Runs a Core ML model with Core ML and with Transom's runtime, and compares the predictions.

Needs macOS, and coremltools beside transom. Exits with 3 if a prediction differs or Core ML refuses it.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import coremltools
import numpy as np
from PIL import Image

import transom

UNITS = ("CPU_ONLY", "CPU_AND_GPU", "CPU_AND_NE", "ALL")
INT32, GRAY, HALF_GRAY = 131104, 10, 40  # From Core ML's description of a feature.
Shape = tuple[int, ...]


def shapes_of(feature: Any) -> dict[str, Shape]:
    """The default and the smallest shape of an input. That of an image is (height, width)."""
    if feature.type.HasField("imageType"):
        image = feature.type.imageType
        ranges = image.imageSizeRange
        usual = (image.height, image.width)
        choices = [(size.height, size.width) for size in image.enumeratedSizes.sizes]
        lowest = (ranges.heightRange.lowerBound, ranges.widthRange.lowerBound) if ranges.ByteSize() else ()
    else:
        array = feature.type.multiArrayType
        usual = tuple(array.shape)
        choices = [tuple(entry.shape) for entry in array.enumeratedShapes.shapes]
        lowest = tuple(size.lowerBound for size in array.shapeRange.sizeRanges)
    return {"default": usual, "smallest": lowest or min(choices, key=np.prod, default=usual)}


def seeded_value(feature: Any, shape: Shape, random: np.random.Generator) -> Any:
    if feature.type.HasField("imageType"):
        colors = feature.type.imageType.colorSpace
        pixels = random.integers(0, 256, shape if colors in (GRAY, HALF_GRAY) else (*shape, 3))
        return Image.fromarray(pixels.astype(np.float32 if colors == HALF_GRAY else np.uint8))
    if feature.type.multiArrayType.dataType == INT32:
        return random.integers(0, 2, shape, np.int32)
    return random.random(shape, np.float32)


def cases(model: transom.Model, samples: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for path in samples:
        yield path, dict(np.load(path))
    features = model.get_spec().description.input
    kinds = {kind: [shapes_of(feature)[kind] for feature in features] for kind in ("default", "smallest")}
    random = np.random.default_rng(0)
    for kind, shapes in kinds.items():
        if kind == "default" or shapes != kinds["default"]:
            yield kind, {f.name: seeded_value(f, shape, random) for f, shape in zip(features, shapes, strict=True)}


def difference(theirs: Any, ours: Any) -> float:
    """The root mean square of the differences over that of ours, as in verification. For a label, 0 or infinity."""
    if isinstance(ours, dict):
        theirs, ours = [theirs.get(label, np.nan) for label in ours], list(ours.values())
    elif isinstance(ours, Image.Image):
        theirs = theirs.convert(ours.mode)
    elif isinstance(ours, (str, int)):
        return 0.0 if theirs == ours else np.inf
    theirs, ours = np.asarray(theirs, np.float64), np.asarray(ours, np.float64)
    finite = np.isfinite(ours)
    if theirs.shape != ours.shape or not np.array_equal(theirs[~finite], ours[~finite], equal_nan=True):
        return np.inf
    error = np.linalg.norm(theirs[finite] - ours[finite]) / (np.linalg.norm(ours[finite]) + 1e-4)
    return float(np.nan_to_num(error, nan=np.inf))


def predict(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    is_stateful = bool(model.get_spec().description.state)
    return dict(model.predict(dict(inputs), **({"state": model.make_state()} if is_stateful else {})))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an .mlpackage or .mlmodel")
    parser.add_argument("--sample", action="append", default=[], help="an .npz with an array for each input")
    parser.add_argument("--units", nargs="+", choices=UNITS, default=UNITS, help="where Core ML may run it")
    parser.add_argument("--limit", type=float, default=0.03, help="the largest relative error that passes")
    options = parser.parse_args(arguments)
    if sys.platform != "darwin":
        parser.error("Core ML only runs on macOS")

    ours = transom.load(options.model)
    expected = [(case, inputs, predict(ours, inputs)) for case, inputs in cases(ours, options.sample)]
    status = 0
    for units in options.units:
        theirs = coremltools.models.MLModel(options.model, compute_units=coremltools.ComputeUnit[units])
        for case, inputs, wanted in expected:
            try:
                got = predict(theirs, inputs)
                error, name = max((difference(got[name], value), name) for name, value in wanted.items())
                detail = f'error {error:.2g} in "{name}", limit {options.limit}'
            except Exception as refusal:  # coremltools raises a plain Exception for a model that did not compile.
                error, detail = np.inf, f"Core ML refuses it: {refusal}"
            print(f"{'passed' if error <= options.limit else 'FAILED'}   {units}, {case}: {detail}")
            status = status if error <= options.limit else 3
    return status


if __name__ == "__main__":
    sys.exit(main())
