"""The options of a session. Most tune how a program is laid out on an IPU, and are only stored."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

from transom._core import Error
from transom.popart._opsets import ReductionType
from transom.popart._tuning import (
    MeanReductionStrategy,
    MergeVarUpdateType,
    RecomputationType,
    Settings,
    VirtualGraphMode,
)

PatternsLevel = Enum("PatternsLevel", "NoPatterns Minimal Default All")
SyntheticDataMode = Enum("SyntheticDataMode", "Off Zeros RandomNormal RandomUniform")


# The switches that have no effect, by what makes their first value.
_SWITCHES: dict[Callable[[], Any], str] = {
    bool: """aliasZeroCopy createImplicitPipeliningFwdOnlyProgram decomposeGradSum disableGradAccumulationTensorStreams
        disableOptimizerStateTensorStreams dotOpNames enableConvDithering enableEngineCaching enableExplicitMainLoops
        enableFloatingPointChecks enableFullyConnectedPass enableGroupedMatmuls enableInplaceAmbiguityChecking
        enableLoadAndOffloadRNGState enableNonStableSoftmax enablePipelining enableRngStateManagement
        enableSerializedMatmuls enableStableNorm enableStochasticRounding ensureFp32LossScaleTensor explicitPipelining
        explicitRecomputation exportPoplarComputationGraph exportPoplarVertexGraph groupHostSync
        instrumentWithHardwareCycleCounter opxAliasChecking opxModifyChecking rearrangeStreamsOnHost
        scheduleNonWeightUpdateGradientConsumersEarly separateCallOpPdfs useHostCopyOps useLoopCandidateCreator""",
    lambda: True: """compileEngine constantWeights delayVarUpdates enableMergeExchange enableOutlining
        enableOutliningCopyCostPruning enablePrefetchDatastreams enableSupportedDataTypeCasting enableVariablesCaching
        rearrangeAnchorsOnHost strictOpVersions""",
    int: """compilationProgressTotal defaultBufferingDepth defaultPrefetchBufferingDepth finalDotOp firstDotOp
        looseThresholdAtPeak mergeVarUpdateMemThreshold numIOTiles outlineSequenceBreakCost outlineThreshold
        swapLimitScheduler timeLimitScheduler transitiveClosureOptimizationThreshold""",
    str: """cachePath customCodeletCompileFlags kahnTieBreaker logDir partialsTypeMatMuls
        serializedPoprithmsShiftGraphsDir""",
    dict: """bufferingDepthMap convolutionOptions engineOptions gclOptions lstmOptions matmulOptions
        prefetchBufferingDepthMap reportOptions tensorLocationSettingsOverride""",
    set: "dotChecks hardwareInstrumentations",
    list: "customCodelets virtualGraphSplitRatios",
    Settings: """accumulateOuterFragmentSettings accumulatorTensorLocationSettings activationTensorLocationSettings
        autodiffSettings batchSerializationSettings compilationProgressLogger executionPhaseSettings
        experimentalSettings optimizerStateTensorLocationSettings replicatedCollectivesSettings subgraphCopyingStrategy
        weightTensorLocationSettings""",
}


class SessionOptions:
    """A name that is no option raises AttributeError, so that a misspelt one cannot go unnoticed."""

    def __init__(self) -> None:
        values = vars(self)
        values |= {name: make() for make, names in _SWITCHES.items() for name in names.split()}
        values |= {
            "autoRecomputation": RecomputationType.NoRecompute,
            "meanAccumulationAndReplicationReductionStrategy": MeanReductionStrategy.Running,
            "mergeVarUpdate": MergeVarUpdateType.Off,
            "virtualGraphMode": VirtualGraphMode.Off,
            # These act.
            "accumulationAndReplicationReductionType": ReductionType.Sum,
            "accumulationFactor": 1,
            "enableGradientAccumulation": False,
            "enableReplicatedGraphs": False,
            "replicatedGraphCount": 1,
            # These would change results, and are refused.
            "automaticLossScalingSettings": Settings(),
            "enableDistributedReplicatedGraphs": False,
            "groupNormStridedChannelGrouping": False,
            "syntheticDataMode": SyntheticDataMode.Off,
        }

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"SessionOptions has no option {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        vars(self)[name] = value

    def enableExplicitIR(self, enable: bool) -> None:
        """Has no effect."""

    def getAccumulationFactor(self) -> int:
        return int(self.accumulationFactor) if self.enableGradientAccumulation else 1

    def getGlobalReplicationFactor(self) -> int:
        return int(self.replicatedGraphCount) if self.enableReplicatedGraphs else 1

    def _check(self) -> None:
        refused = {
            "automaticLossScalingSettings": self.automaticLossScalingSettings.enabled,
            "enableDistributedReplicatedGraphs": self.enableDistributedReplicatedGraphs,
            "groupNormStridedChannelGrouping": self.groupNormStridedChannelGrouping,
            "syntheticDataMode": self.syntheticDataMode is not SyntheticDataMode.Off,
        }
        if names := [name for name, is_set in refused.items() if is_set]:
            raise Error(f"these options would change the results, and are not supported: {', '.join(names)}")
        if self.accumulationFactor > 1 and not self.enableGradientAccumulation:
            raise Error("an accumulationFactor above 1 needs enableGradientAccumulation")
        if min(self.accumulationFactor, self.replicatedGraphCount) < 1:
            raise Error("accumulationFactor and replicatedGraphCount are at least 1")
        if self.accumulationAndReplicationReductionType not in (ReductionType.Sum, ReductionType.Mean):
            raise Error("accumulationAndReplicationReductionType is ReductionType.Sum or ReductionType.Mean")


class Patterns:
    """Chooses among PopART's rewrites of a graph, and has no effect: Transom's own always apply."""

    def __init__(self, patterns: PatternsLevel | Iterable[str] = (), *, level: PatternsLevel | None = None) -> None:
        pass

    def enableRuntimeAsserts(self, enabled: bool) -> Patterns:
        return self

    def enablePattern(self, name: str, enabled: bool) -> Patterns:
        return self


class _Logger(logging.LoggerAdapter):  # type: ignore[type-arg]
    def setLevel(self, level: int | str) -> None:
        """Also takes PopART's names for levels."""
        super().setLevel({"TRACE": "DEBUG", "ERR": "ERROR", "OFF": "CRITICAL"}.get(str(level), level))


def getLogger(name: str = "all") -> _Logger:
    """A logger for the program's own messages. Transom writes none to it."""
    return _Logger(logging.getLogger(f"popart.{name}"))
