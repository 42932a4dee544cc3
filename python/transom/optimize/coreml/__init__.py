"""Weight compression, under coremltools' names. Quantization also takes ONNX models."""

from transom._compression_report import CompressionReport
from transom.optimize.coreml import experimental
from transom.optimize.coreml._activations import linear_quantize_activations
from transom.optimize.coreml._config import (
    OpLinearQuantizerConfig,
    OpMagnitudePrunerConfig,
    OpPalettizerConfig,
    OpThresholdPrunerConfig,
    OptimizationConfig,
)
from transom.optimize.coreml._metadata import CoreMLOpMetaData, CoreMLWeightMetaData, get_weights_metadata
from transom.optimize.coreml._weights import (
    decompress_weights,
    linear_quantize_weights,
    palettize_weights,
    prune_weights,
)

__all__ = [
    "CompressionReport",
    "CoreMLOpMetaData",
    "CoreMLWeightMetaData",
    "OpLinearQuantizerConfig",
    "OpMagnitudePrunerConfig",
    "OpPalettizerConfig",
    "OpThresholdPrunerConfig",
    "OptimizationConfig",
    "decompress_weights",
    "experimental",
    "get_weights_metadata",
    "linear_quantize_activations",
    "linear_quantize_weights",
    "palettize_weights",
    "prune_weights",
]
