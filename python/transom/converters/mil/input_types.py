from transom._inputs import (
    ClassifierConfig,
    EnumeratedShapes,
    ImageType,
    InputType,
    RangeDim,
    Shape,
    StateType,
    TensorType,
)
from transom._options import colorlayout as ColorLayout

__all__ = [
    "ClassifierConfig",
    "ColorLayout",
    "EnumeratedShapes",
    "ImageType",
    "InputType",
    "RangeDim",
    "Shape",
    "StateType",
    "TensorType",
]
