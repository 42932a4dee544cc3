"""Weight compression, under coremltools' names. Quantization also takes ONNX models."""

from transom.optimize.coreml._config import (
    OpLinearQuantizerConfig,
    OpMagnitudePrunerConfig,
    OpPalettizerConfig,
    OpThresholdPrunerConfig,
    OptimizationConfig,
)
from transom.optimize.coreml._report import CompressionReport
from transom.optimize.coreml._weights import (
    decompress_weights,
    linear_quantize_weights,
    palettize_weights,
    prune_weights,
)

__all__ = [
    "CompressionReport",
    "OpLinearQuantizerConfig",
    "OpMagnitudePrunerConfig",
    "OpPalettizerConfig",
    "OpThresholdPrunerConfig",
    "OptimizationConfig",
    "decompress_weights",
    "linear_quantize_weights",
    "palettize_weights",
    "prune_weights",
]
