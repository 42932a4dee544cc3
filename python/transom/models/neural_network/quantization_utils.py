"""Smaller weights for a NeuralNetwork, under coremltools' names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transom import _core
from transom._compress import CompressedModel
from transom._core import Error
from transom._model import Model
from transom.optimize.coreml._weights import rewrite

_TABLES = {"kmeans": 0, "kmeans_lut": 0, "linear_lut": 1}


def quantize_weights(
    full_precision_model: Model, nbits: int, quantization_mode: str = "linear", sample_data: Sequence[Any] | None = None
) -> CompressedModel:
    """Stores the weights of a NeuralNetwork's convolutions, products and embeddings in 1 to 8 bits, or as float16.

    Args:
        full_precision_model: It is left as it is.
        nbits: From 1 to 8, or 16.
        quantization_mode: "linear", "linear_symmetric", "kmeans_lut" or "linear_lut".
        sample_data: A list of inputs, each a dict by name. The report's error is measured on the first.
    """
    if not isinstance(full_precision_model, Model) or full_precision_model._source.extension != ".mlmodel":
        raise Error("quantize_weights takes a NeuralNetwork; for an ML Program, use transom.compress")
    if nbits not in (*range(1, 9), 16) or (nbits == 16 and quantization_mode != "linear"):
        raise Error(f"nbits must be from 1 to 8, or in the mode linear 16, and not {nbits!r}")
    if quantization_mode in _TABLES:
        scheme = _core.Scheme.palettize(_TABLES[quantization_mode], nbits, 0, None, 1, False, 0)
    elif quantization_mode in ("linear", "linear_symmetric"):
        scheme = _core.Scheme.quantize(nbits, False, quantization_mode != "linear", 1, [], 0)
    else:
        raise Error(
            f"quantization_mode must be linear, linear_symmetric, kmeans_lut or linear_lut, not {quantization_mode!r}"
        )
    return rewrite(full_precision_model, (scheme, {}, {}, False), sample_data[0] if sample_data else None, verify=True)
