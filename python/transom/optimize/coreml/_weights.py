"""The calls that change a model's weights."""

from __future__ import annotations

from typing import Any

from transom import _core
from transom._arrays import pack_samples
from transom._compress import CompressedModel, expect_model
from transom._core import Error
from transom._model import Model
from transom.optimize.coreml._config import (
    OpCompressorConfig,
    OpLinearQuantizerConfig,
    OpMagnitudePrunerConfig,
    OpPalettizerConfig,
    OpThresholdPrunerConfig,
    OptimizationConfig,
)

_Plan = tuple[_core.Scheme | None, dict[str, _core.Scheme | None], dict[str, _core.Scheme | None], bool]


def linear_quantize_weights(
    mlmodel: Model,
    config: OptimizationConfig,
    joint_compression: bool = False,
    *,
    example_inputs: Any = None,
    verify: bool = True,
) -> CompressedModel:
    """Stores the weights of an ML Program or an ONNX model as integers.

    Args:
        mlmodel: From `convert` or `load`. It is left as it is.
        config: Holds `OpLinearQuantizerConfig`s.
        joint_compression: Whether to take the weights that are pruned or palettized already, and not the plain ones.
        example_inputs: What to measure the output error on: a tuple by position, or a dict by name.
        verify: Whether to measure it, by running both files.

    Returns:
        A new model, whose `report` has the size saved and the output error.
    """
    return rewrite(mlmodel, _plan(config, joint_compression, OpLinearQuantizerConfig), example_inputs, verify)


def palettize_weights(
    mlmodel: Model,
    config: OptimizationConfig,
    joint_compression: bool = False,
    *,
    example_inputs: Any = None,
    verify: bool = True,
) -> CompressedModel:
    """Stores the weights of an ML Program as indices into tables. See `linear_quantize_weights`."""
    return rewrite(mlmodel, _plan(config, joint_compression, OpPalettizerConfig), example_inputs, verify)


def prune_weights(
    mlmodel: Model,
    config: OptimizationConfig,
    joint_compression: bool = False,
    *,
    example_inputs: Any = None,
    verify: bool = True,
) -> CompressedModel:
    """Stores the weights of an ML Program without their small elements. See `linear_quantize_weights`."""
    plan = _plan(config, joint_compression, OpMagnitudePrunerConfig, OpThresholdPrunerConfig)
    return rewrite(mlmodel, plan, example_inputs, verify)


def decompress_weights(mlmodel: Model, *, example_inputs: Any = None, verify: bool = True) -> CompressedModel:
    """Stores every compressed weight of an ML Program as the floats that it stands for."""
    return rewrite(mlmodel, None, example_inputs, verify)


def _plan(config: OptimizationConfig, joint_compression: bool, *kinds: type[OpCompressorConfig]) -> _Plan:
    if not isinstance(config, OptimizationConfig):
        raise Error(f"config must be an OptimizationConfig, not {config!r}")

    def scheme(entry: OpCompressorConfig | None) -> _core.Scheme | None:
        if entry is not None and not isinstance(entry, kinds):
            raise Error(f"this call takes {' or '.join(kind.__name__ for kind in kinds)}, not {entry!r}")
        return None if entry is None else entry.scheme()

    by_type = {str(key): scheme(entry) for key, entry in config.op_type_configs.items()}
    by_name = {str(key): scheme(entry) for key, entry in config.op_name_configs.items()}
    return scheme(config.global_config), by_type, by_name, bool(joint_compression)


def rewrite(model: Model, plan: _Plan | None, examples: Any, verify: bool) -> CompressedModel:
    expect_model(model)
    samples = pack_samples(examples)
    return CompressedModel(model, lambda source, path: _core.compress(source, path, plan, bool(verify), samples))
