"""PopART's Python API, on Transom's runtime: `import transom.popart as popart`."""

from transom._core import Error
from transom.popart._builder import Builder
from transom.popart._dataflow import (
    AnchorReturnType,
    AnchorReturnTypeId,
    DataFlow,
    InputShapeInfo,
    PyStepIO,
    PyStepIOCallback,
    PyWeightsIO,
    reservedGradientPrefix,
)
from transom.popart._devices import (
    DeviceConnectionType,
    DeviceInfo,
    DeviceManager,
    DeviceSelectionCriterion,
    DeviceType,
    SyncPattern,
)
from transom.popart._opsets import InitType, ReductionType
from transom.popart._optimizers import (
    SGD,
    Adam,
    AdamMode,
    ClipNormSettings,
    ConstSGD,
    Optimizer,
    SGDAccumulatorAndMomentum,
    WeightDecayMode,
)
from transom.popart._options import (
    MeanReductionStrategy,
    MergeVarUpdateType,
    Patterns,
    PatternsLevel,
    RecomputationType,
    RecomputeType,
    SessionOptions,
    SyntheticDataMode,
    VirtualGraphMode,
    getLogger,
)
from transom.popart._sessions import InferenceSession, TrainingSession
from transom.popart._tensors import DataType, TensorInfo

__all__ = [
    "SGD",
    "Adam",
    "AdamMode",
    "AnchorReturnType",
    "AnchorReturnTypeId",
    "Builder",
    "ClipNormSettings",
    "ConstSGD",
    "DataFlow",
    "DataType",
    "DeviceConnectionType",
    "DeviceInfo",
    "DeviceManager",
    "DeviceSelectionCriterion",
    "DeviceType",
    "InferenceSession",
    "InitType",
    "InputShapeInfo",
    "MeanReductionStrategy",
    "MergeVarUpdateType",
    "Optimizer",
    "Patterns",
    "PatternsLevel",
    "PyStepIO",
    "PyStepIOCallback",
    "PyWeightsIO",
    "RecomputationType",
    "RecomputeType",
    "ReductionType",
    "SGDAccumulatorAndMomentum",
    "SessionOptions",
    "SyncPattern",
    "SyntheticDataMode",
    "TensorInfo",
    "TrainingSession",
    "VirtualGraphMode",
    "WeightDecayMode",
    "getLogger",
    "popart_exception",
    "reservedGradientPrefix",
]

popart_exception = Error
