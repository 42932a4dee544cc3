"""Core ML models, under coremltools' import paths."""

from transom.models import model, neural_network, utils
from transom.models.model import MLModel

__all__ = ["MLModel", "model", "neural_network", "utils"]
