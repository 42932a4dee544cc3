"""Runs a Core ML model with Core ML and with Transom's runtime, and compares the predictions.

It also prints Core ML's times, and its compute plan beside Transom's prediction of it, as text that can be sent in.

Needs macOS, and coremltools beside transom. Exits with 3 if a prediction differs or Core ML refuses it.
"""

import argparse
import itertools
import json
import platform
import statistics
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import coremltools
import numpy as np
from PIL import Image

import transom

UNITS = ("CPU_ONLY", "CPU_AND_GPU", "CPU_AND_NE", "ALL")
INT32, GRAY, HALF_GRAY = 131104, 10, 40  # From Core ML's description of a feature.
TIMED_CALLS = 11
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


def milliseconds(model: Any, inputs: dict[str, Any]) -> float:
    """The median of some calls, after the one that compiles."""
    state = {"state": model.make_state()} if model.get_spec().description.state else {}
    times = []
    for _ in range(TIMED_CALLS):
        start = time.perf_counter()
        model.predict(dict(inputs), **state)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def planned_ops(plan: Any, block: Any) -> Iterator[tuple[str, str, float]]:
    """The type, the device and the share of the cost of each op. Constants have no device."""
    for op in block.operations:
        for inner in op.blocks:
            yield from planned_ops(plan, inner)
        if (usage := plan.get_compute_device_usage_for_mlprogram_operation(op)) is not None:
            device = type(usage.preferred_compute_device).__name__.removeprefix("ML").removesuffix("ComputeDevice")
            cost = plan.get_estimated_cost_for_mlprogram_operation(op)
            yield op.operator_name, device, cost.weight if cost else 0.0


def plan_lines(model: Any, function: str) -> Iterator[str]:
    from coremltools.models.compute_plan import MLComputePlan

    plan = MLComputePlan.load_from_path(model.get_compiled_model_path(), coremltools.ComputeUnit.CPU_AND_NE)
    ops = list(planned_ops(plan, plan.model_structure.program.functions[function].block))
    stretches = [device for device, _ in itertools.groupby(device for _, device, _ in ops)].count("NeuralEngine")
    share = sum(cost for _, device, cost in ops if device == "NeuralEngine") / (sum(cost for *_, cost in ops) or 1)
    yield f"Neural Engine, planned by Core ML: {share:.1%} of the cost, in {stretches} stretches of the file's ops"
    for (kind, device), count in Counter((kind, device) for kind, device, _ in ops).most_common():
        yield f"  {device:13}{count:5}  {kind}"


def prediction(path: str, function: str | None) -> Any:
    """None for a NeuralNetwork."""
    command = [str(Path(sysconfig.get_path("scripts"), "transom")), "inspect", path, "--json"]
    printed = subprocess.check_output([*command, *(["--function", function] if function else [])])
    return json.loads(printed).get("placement")


def machine() -> str:
    chip = subprocess.getoutput("sysctl -n machdep.cpu.brand_string")
    versions = f"coremltools {coremltools.__version__}, Transom {transom.__version__}"
    return f"{chip}, macOS {platform.mac_ver()[0]}, {versions}"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an .mlpackage or .mlmodel")
    parser.add_argument("--sample", action="append", default=[], help="an .npz with an array for each input")
    parser.add_argument("--function", help="of a package that has several")
    parser.add_argument("--units", nargs="+", choices=UNITS, default=UNITS, help="where Core ML may run it")
    parser.add_argument("--limit", type=float, default=0.03, help="the largest relative error that passes")
    options = parser.parse_args(arguments)
    if sys.platform != "darwin":
        parser.error("Core ML only runs on macOS")

    ours = transom.Model(options.model, function_name=options.function)
    expected = [(case, inputs, predict(ours, inputs)) for case, inputs in cases(ours, options.sample)]
    status = 0
    print(machine())
    for units in options.units:
        theirs = coremltools.models.MLModel(
            options.model, compute_units=coremltools.ComputeUnit[units], function_name=options.function
        )
        for case, inputs, wanted in expected:
            try:
                got = predict(theirs, inputs)
                error, name = max((difference(got[name], value), name) for name, value in wanted.items())
                detail = f'error {error:.2g} in "{name}", limit {options.limit}, {milliseconds(theirs, inputs):.2f} ms'
            except Exception as refusal:  # coremltools raises a plain Exception for a model that did not compile.
                error, detail = np.inf, f"Core ML refuses it: {refusal}"
            print(f"{'passed' if error <= options.limit else 'FAILED'}   {units}, {case}: {detail}")
            status = status if error <= options.limit else 3
    if predicted := prediction(options.model, options.function):
        print(predicted["text"], end="")
        try:
            print(*plan_lines(theirs, predicted["function"]), sep="\n")
        except Exception as refusal:  # Compute plans came with macOS 14.4.
            print(f"Core ML gives no compute plan: {refusal}")
    return status


if __name__ == "__main__":
    sys.exit(main())
