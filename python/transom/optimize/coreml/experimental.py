"""The names under which coremltools first had activation quantization."""

from transom.optimize.coreml._activations import linear_quantize_activations
from transom.optimize.coreml._config import OpLinearQuantizerConfig as OpActivationLinearQuantizerConfig

__all__ = ["OpActivationLinearQuantizerConfig", "linear_quantize_activations"]
