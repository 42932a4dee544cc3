"""The types of the options that lay a program out on an IPU. They can be set, and have no effect."""

from enum import Enum
from typing import Any

AccumulateOuterFragmentSchedule = Enum(
    "AccumulateOuterFragmentSchedule", "Scheduler Serial OverlapCycleOptimized OverlapMemoryOptimized"
)
AutodiffStitchStrategy = Enum(
    "AutodiffStitchStrategy", "RecomputeMinimal RecomputeAllNonInputs AddFwdOutputs SafeAddFwdOutputs"
)
BatchSerializationBatchSchedule = Enum(
    "BatchSerializationBatchSchedule", "Scheduler Isomorphic OverlapOnIo OverlapOnCompute"
)
BatchSerializationMethod = Enum("BatchSerializationMethod", "UnrollDynamic UnrollStatic Loop")
BatchSerializationTransformContext = Enum("BatchSerializationTransformContext", "Fwd Bwd")
ExecutionPhaseIOSchedule = Enum("ExecutionPhaseIOSchedule", "Preload OnDemand")
ExecutionPhaseSchedule = Enum("ExecutionPhaseSchedule", "Interleaving Batch BatchClusteredIO")
Instrumentation = Enum("Instrumentation", "Outer Inner")
MeanReductionStrategy = Enum("MeanReductionStrategy", "Running Post")
MergeVarUpdateType = Enum("MergeVarUpdateType", "Off All AutoLoose AutoTight")
RecomputationType = Enum("RecomputationType", "NoRecompute Standard NormOnly Pipeline RecomputeAll")
RecomputeType = Enum("RecomputeType", "Undefined Checkpoint Recompute Recomputed")
ReplicatedTensorSharding = Enum("ReplicatedTensorSharding", "Off On")
SubgraphCopyingStrategy = Enum("SubgraphCopyingStrategy", "OnEnterAndExit JustInTime")
TensorStorage = Enum("TensorStorage", "OnChip OffChip")
TileSet = Enum("TileSet", "Compute IO")
VirtualGraphMode = Enum("VirtualGraphMode", "Off Manual Auto ExecutionPhases")


class Settings:
    """A group of options, which takes any name and may be nested."""

    def __init__(self, *positional: Any, **named: Any) -> None:
        vars(self).update(named)

    def __getattr__(self, name: str) -> "Settings":
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, group := Settings())
        return group

    def __bool__(self) -> bool:
        return False


AccumulateOuterFragmentSettings = AutodiffSettings = BatchSerializationSettings = Settings
ExecutionPhaseSettings = TensorLocation = TensorLocationSettings = Settings
