from transom.converters.mil import frontend, input_types, mil
from transom.converters.mil.frontend.torch import register_torch_op
from transom.converters.mil.input_types import (
    ClassifierConfig,
    ColorLayout,
    EnumeratedShapes,
    ImageType,
    InputType,
    RangeDim,
    Shape,
    StateType,
    TensorType,
)
from transom.converters.mil.mil import Builder, Program, Symbol, Var, get_new_symbol, types

__all__ = [
    "Builder",
    "ClassifierConfig",
    "ColorLayout",
    "EnumeratedShapes",
    "ImageType",
    "InputType",
    "Program",
    "RangeDim",
    "Shape",
    "StateType",
    "Symbol",
    "TensorType",
    "Var",
    "frontend",
    "get_new_symbol",
    "input_types",
    "mil",
    "register_torch_op",
    "types",
]
