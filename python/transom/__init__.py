"""Converts PyTorch models to Core ML and ONNX, and proves each conversion by running the written file."""

from transom import converters, onnx
from transom._convert import convert
from transom._core import Error, VerificationError
from transom._core import version as __version__
from transom._inputs import RangeDim, TensorType
from transom._model import Model, load
from transom._options import precision, target
from transom._report import Check, Report

__all__ = [
    "Check",
    "Error",
    "Model",
    "RangeDim",
    "Report",
    "TensorType",
    "VerificationError",
    "__version__",
    "convert",
    "converters",
    "load",
    "onnx",
    "precision",
    "target",
]

Error.__module__ = VerificationError.__module__ = __name__
