"""coremltools' names for `transom.Model` and its state."""

from transom._model import Model as MLModel
from transom._model import State as MLState

__all__ = ["MLModel", "MLState"]
