"""What a model's weights hold, for choosing a config for each."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transom import _core
from transom._arrays import unpack
from transom._compress import expect_model
from transom._core import Error
from transom._model import Model


@dataclass(frozen=True)
class CoreMLOpMetaData:
    op_type: str
    name: str
    params_name_mapping: dict[str, str]
    """The listed weights among its parameters."""


@dataclass(frozen=True)
class CoreMLWeightMetaData:
    val: NDArray[Any] = field(repr=False)
    sparsity: float
    unique_values: int
    child_ops: list[CoreMLOpMetaData]


def get_weights_metadata(mlmodel: Model, weight_threshold: int = 2048) -> dict[str, CoreMLWeightMetaData]:
    """The weights of an ML Program that have more elements than the threshold, by the names that configs take."""
    expect_model(mlmodel)
    if not mlmodel._source.has_spec:
        raise Error("only an ML Program's weights can be listed")
    ops: dict[str, CoreMLOpMetaData] = {}
    weights = {}
    for (name, *array), readers in _core.list_weights(mlmodel._source, weight_threshold):
        for kind, op, parameter in readers:
            ops.setdefault(op, CoreMLOpMetaData(kind, op, {})).params_name_mapping[parameter] = name
        values = unpack(*array)  # type: ignore[arg-type]
        sparsity = float(np.mean(np.abs(values) <= 1e-12))
        weights[name] = CoreMLWeightMetaData(
            values, sparsity, len(np.unique(values)), [ops[op] for _, op, _ in readers]
        )
    return weights
