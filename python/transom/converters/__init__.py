"""coremltools' import paths for converting, composite ops and the MIL builder."""

from transom._convert import convert
from transom.converters import mil
from transom.converters.mil.input_types import (
    ClassifierConfig,
    ColorLayout,
    EnumeratedShapes,
    ImageType,
    RangeDim,
    Shape,
    StateType,
    TensorType,
)

__all__ = [
    "ClassifierConfig",
    "ColorLayout",
    "EnumeratedShapes",
    "ImageType",
    "RangeDim",
    "Shape",
    "StateType",
    "TensorType",
    "convert",
    "mil",
]
