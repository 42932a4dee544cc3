"""Converts PyTorch models to Core ML, Core AI and ONNX, and proves each conversion by running the written file."""

from transom import converters, models, onnx, optimize, proto, transform, utils, version
from transom._alias import install_as_coremltools
from transom._compress import compress
from transom._convert import convert
from transom._core import Error, InternalError, VerificationError
from transom._core import version as __version__
from transom._inputs import (
    ClassifierConfig,
    DetectorConfig,
    EnumeratedShapes,
    ImageType,
    RangeDim,
    Shape,
    StateType,
    TensorType,
)
from transom._model import Model, load
from transom._objectives import SGD, Adam, AdamW, Loss
from transom._options import ComputeUnit, colorlayout, precision, target
from transom._pretrained import from_pretrained
from transom._report import Check, ConversionWarning, Report
from transom._training import StepResult, TrainingSession
from transom._tuning import PassPipeline, ReshapeFrequency, SpecializationStrategy

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Check",
    "ClassifierConfig",
    "ComputeUnit",
    "ConversionWarning",
    "DetectorConfig",
    "EnumeratedShapes",
    "Error",
    "ImageType",
    "InternalError",
    "Loss",
    "Model",
    "PassPipeline",
    "RangeDim",
    "Report",
    "ReshapeFrequency",
    "Shape",
    "SpecializationStrategy",
    "StateType",
    "StepResult",
    "TensorType",
    "TrainingSession",
    "VerificationError",
    "__version__",
    "colorlayout",
    "compress",
    "convert",
    "converters",
    "from_pretrained",
    "install_as_coremltools",
    "load",
    "models",
    "onnx",
    "optimize",
    "precision",
    "proto",
    "target",
    "transform",
    "utils",
    "version",
]

Error.__module__ = InternalError.__module__ = VerificationError.__module__ = ConversionWarning.__module__ = __name__
