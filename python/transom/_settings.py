"""The keywords of `convert` that concern the written file, and not the model's interface."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from transom._core import Error
from transom._goal import encode_goal
from transom._options import ComputeUnit, precision, target
from transom._tuning import PassPipeline
from transom.transform import FP16ComputePrecision

UNITS = ("neural_engine", "gpu")
SUFFIXES = {"mlprogram": ".mlpackage", "neuralnetwork": ".mlmodel", "coreai": ".aimodel", "onnx": ".onnx"}


@dataclass(frozen=True)
class Settings:
    suffix: str
    options: dict[str, Any]
    """As the core reads them."""
    may_use_fp16: Callable[[str, str, str, str], bool] | None
    compute_units: ComputeUnit

    @property
    def is_for_engine(self) -> bool:
        return bool(self.options["unit"] == UNITS.index("neural_engine"))

    @property
    def verifies(self) -> bool:
        return bool(self.options["verify"])

    @property
    def is_half_by_default(self) -> bool:
        return self.suffix in (".mlpackage", ".aimodel") and self.options["half"] is None

    @property
    def is_half(self) -> bool:
        return self.is_half_by_default or bool(self.options["half"])


def checked_settings(
    *,
    minimum_deployment_target: target | None = None,
    convert_to: str | None = None,
    compute_precision: precision | FP16ComputePrecision | None = None,
    compute_units: ComputeUnit = ComputeUnit.ALL,
    pass_pipeline: PassPipeline | None = None,
    verify: bool = True,
    opset: int | None = None,
    report: str | os.PathLike[str] | None = None,
    tolerance: float | None = None,
    keep_fp32: str | Sequence[str] = (),
    print_after: str | Sequence[str] = (),
    function_name: str | None = None,
    optimize_for: str | None = None,
    weight_bits: int | None = None,
    activation_bits: int | None = None,
    max_error: float | None = None,
    palettes: bool = False,
) -> Settings:
    if pass_pipeline is not None and not hasattr(pass_pipeline, "passes"):
        raise Error(f"pass_pipeline must be a PassPipeline, not {pass_pipeline!r}")
    half, ios = _is_half(compute_precision), _ios_version(minimum_deployment_target)
    suffix = SUFFIXES.get(convert_to or ("neuralnetwork" if ios in (13, 14) else "mlprogram"))
    if suffix is None:
        raise Error(f"convert_to must be one of {list(SUFFIXES)}, not {convert_to!r}")
    if opset is not None and not (isinstance(opset, int) and 0 < opset < 1000):
        raise Error(f"opset must be a version number, not {opset!r}")
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and math.isfinite(tolerance)):
        raise Error(f"tolerance must be a number, not {tolerance!r}")
    compresses = (weight_bits, activation_bits, max_error) != (None, None, None) or palettes
    options = {
        "half": half,
        "ios": ios,
        "opset": opset,
        "verify": bool(verify),
        "report_page": os.fspath(report or ""),
        "tolerance": tolerance and float(tolerance),
        "keep_fp32": _names(keep_fp32, "keep_fp32"),
        "print_after": _names(print_after, "print_after"),
        "function": function_name or "",
        "unit": _unit(optimize_for, compute_units, suffix in (".mlpackage", ".aimodel") and half is not False),
        "compression": encode_goal(weight_bits, activation_bits, max_error, palettes) if compresses else None,
    }
    selector = compute_precision.selects if isinstance(compute_precision, FP16ComputePrecision) else None
    return Settings(suffix, options, selector, compute_units)


def _unit(name: str | None, compute_units: Any, could_use_engine: bool) -> int | None:
    if name is None:
        is_implied = getattr(compute_units, "value", compute_units) == ComputeUnit.CPU_AND_NE.value
        return 0 if is_implied and could_use_engine else None
    if name not in UNITS:
        raise Error(f"optimize_for must be one of {list(UNITS)}, not {name!r}")
    return UNITS.index(name)


def _names(given: str | Sequence[str], argument: str) -> Sequence[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise Error(f"{argument} must be a list of names, not {given!r}")
    return names


def _is_half(value: Any) -> bool | None:
    if isinstance(value, FP16ComputePrecision):
        return True
    try:
        return None if value is None else precision(getattr(value, "value", value)) is precision.FLOAT16
    except ValueError:
        raise Error(f"compute_precision must be precision.FLOAT16 or FLOAT32, not {value!r}") from None


def _ios_version(value: Any) -> int | None:
    try:
        return None if value is None else int(target(value).name.removeprefix("iOS"))
    except ValueError:
        raise Error(f"minimum_deployment_target must be target.iOS13 or later, not {value!r}") from None
