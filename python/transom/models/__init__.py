"""Core ML models, under coremltools' import paths."""

from transom.models import datatypes, model, neural_network, pipeline, utils
from transom.models.model import MLModel

__all__ = ["MLModel", "datatypes", "model", "neural_network", "pipeline", "utils"]
