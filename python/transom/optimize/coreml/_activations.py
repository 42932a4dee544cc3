"""Calibrated activations, under coremltools' name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from transom._compress import CompressedModel, calibrated
from transom._core import Error
from transom._goal import encode_goal
from transom._model import Model
from transom.optimize.coreml._config import OpLinearQuantizerConfig, OptimizationConfig


def linear_quantize_activations(
    mlmodel: Model,
    config: OptimizationConfig,
    sample_data: Iterable[Any],
    calibration_op_group_size: int = -1,
    *,
    max_error: float | None = None,
) -> CompressedModel:
    """Rounds the activations around the layers of an ML Program to 8 bits, and leaves their weights as they are.

    Args:
        mlmodel: From `convert` or `load`. It is left as it is.
        config: Holds `OpLinearQuantizerConfig`s of one mode. A layer whose config is None stays as it is.
        sample_data: Real inputs, each a dict by name. Some are held back to measure the error on.
        calibration_op_group_size: Makes no difference: all activations are measured in one run.
        max_error: As in `transom.compress`.
    """
    if not isinstance(config, OptimizationConfig):
        raise Error(f"config must be an OptimizationConfig, not {config!r}")
    modes = set()
    for entry in filter(
        None, (config.global_config, *config.op_type_configs.values(), *config.op_name_configs.values())
    ):
        if not isinstance(entry, OpLinearQuantizerConfig) or entry.bits != 8:
            raise Error(f"activations take an OpLinearQuantizerConfig of 8 bits, not {entry!r}")
        modes.add(entry.mode.lower())
    if len(modes) != 1:
        raise Error("all activations take one mode, linear_symmetric or linear; give a config with one of them")
    unmatched = set(config.op_name_configs)

    def selects(kind: str, name: str) -> bool:
        unmatched.discard(name)
        return config.op_name_configs.get(name, config.op_type_configs.get(kind, config.global_config)) is not None

    goal = encode_goal(None, 8, max_error, palettes=False)
    goal |= {"leaves_weights": True, "symmetric_activations": modes == {"linear_symmetric"}}
    result = calibrated(mlmodel, goal, sample_data, selects=selects)
    if unmatched:
        raise Error(
            f"no layer is named {unmatched.pop()!r}; get_weights_metadata lists them as each weight's child_ops"
        )
    return result
