"""Of coremltools' tools for NeuralNetworks, those that edit shapes and weights."""

from transom.models.neural_network import flexible_shape_utils, quantization_utils

__all__ = ["flexible_shape_utils", "quantization_utils"]
