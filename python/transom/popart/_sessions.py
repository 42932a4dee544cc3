"""Sessions, which run several micro batches in each step."""

import abc
import math
import os
import random
from collections.abc import Sequence

import numpy as np

import transom
from transom._core import Error
from transom.popart._attributes import attribute
from transom.popart._checks import check_batch_norms, expect_detached, expect_no_running_statistics
from transom.popart._dataflow import (
    Anchor,
    DataFlow,
    InputShapeInfo,
    PyStepIO,
    PyStepIOCallback,
    PyWeightsIO,
    fill,
    reservedGradientPrefix,
    shaped,
)
from transom.popart._devices import DeviceInfo
from transom.popart._messages import Message
from transom.popart._model import GRAPHCORE, Model, Node, Source
from transom.popart._opsets import ReductionType
from transom.popart._optimizers import Optimizer
from transom.popart._options import Patterns, SessionOptions
from transom.popart._state import is_state, restore_state, state_of
from transom.popart._tensors import Array, TensorInfo, declaration

Tensors = dict[str, Array]

_GRADIENT = reservedGradientPrefix()


class _Session(abc.ABC):
    """As in PopART, the weights exist twice: steps use those of the device, and the rest those of the host."""

    def __init__(
        self, source: Source, flow: DataFlow, shapes: InputShapeInfo | None, options: SessionOptions, needed: list[str]
    ) -> None:
        options._check()
        self.dataFlow = flow
        self.accumulationFactor = options.getAccumulationFactor()
        self.replicationFactor = options.getGlobalReplicationFactor()
        self._host = Model.load(source)
        inputs = self._host.graph.inputs.keys() - self._host.graph.initializers.keys()
        self._given = {name: declaration(name, shapes.get(name)) for name in inputs if shapes and shapes.has(name)}
        self._updates = [node.outputs[0] for node in self._host.graph.nodes if node.op == "CopyVarUpdate"]
        self._needed = list(dict.fromkeys([*needed, *self._updates]))
        self._infos = self._infer(self._needed)
        model = self._host.part(self._needed, self._given)
        self._inputs = self._infer(list(model.graph.inputs))
        check_batch_norms(model)
        self._is_prepared = False
        self._seed, self._has_drawn = 0, False

    def getInfo(self, tensorId: str) -> TensorInfo:
        name = tensorId.removeprefix(_GRADIENT)
        return self._infos.get(name) or self._infer([name])[name]

    def initAnchorArrays(self) -> dict[str, Array]:
        """Each is [batches, accumulations, replicas, ...], without those of the three that are 1 or are not kept."""
        return {name: anchor.array() for name, anchor in self._new_anchors().items()}

    def prepareDevice(self, loadEngine: bool = True) -> None:
        self._is_prepared = True

    def setRandomSeed(self, seedValue: int) -> None:
        self._seed, self._has_drawn = seedValue, False

    def getRandomSeed(self) -> int:
        """Setting this seed later repeats the draws from here on. So after a run it is a new one."""
        if self._has_drawn:
            self.setRandomSeed(random.Random(self._seed).getrandbits(63))
        return self._seed

    def getRNGState(self) -> list[int]:
        return list(divmod(self.getRandomSeed() % 2**64, 2**32))

    def setRNGState(self, rngValue: Sequence[int]) -> None:
        if len(rngValue) != 2:
            raise Error("the random state is two numbers, as getRNGState gives them")
        self.setRandomSeed(int(rngValue[0]) * 2**32 + int(rngValue[1]))

    def run(self, stepio: PyStepIO | PyStepIOCallback, debugName: str = "") -> None:
        if not self._is_prepared:
            raise Error("call prepareDevice before run")
        counts = self._counts()
        inputs = {name: stepio._read(name, info, math.prod(counts)) for name, info in self._inputs.items()}
        anchors = self._new_anchors()
        for name, anchor in anchors.items():
            stepio._expect(name, anchor)
        self._has_drawn = True
        positions = np.arange(math.prod(counts)).reshape(counts)
        for batch, accumulation in np.ndindex(counts[:2]):
            feeds = [{name: array[i] for name, array in inputs.items()} for i in positions[batch, accumulation]]
            for replica, results in enumerate(self._run_replicas(feeds)):
                for name, anchor in anchors.items():
                    anchor.record((batch, accumulation, replica), results[name])
        for name, anchor in anchors.items():
            stepio._write(name, anchor)

    @abc.abstractmethod
    def weightsFromHost(self) -> None: ...

    @abc.abstractmethod
    def weightsToHost(self) -> None: ...

    def readWeights(self, weightsIo: PyWeightsIO) -> None:
        """Fills the arrays from the host."""
        for name, value in self._host_weights(list(weightsIo._weights)).items():
            fill(name, weightsIo._weights[name], value)

    def writeWeights(self, weightsIo: PyWeightsIO) -> None:
        """Changes the host's weights. `weightsFromHost` then makes them count."""
        held = self._host_weights(list(weightsIo._weights))
        for name, value in held.items():
            value[...] = shaped(name, weightsIo._weights[name], value.shape)
        self._host.set_weights(held)

    def resetHostWeights(
        self, modelProtoOrFilename: Source, ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False
    ) -> None:
        """Like `writeWeights`, with the initializers of a model."""
        other = Model.load(modelProtoOrFilename)
        names = list(other.graph.initializers)
        if ignoreWeightsInModelWithoutCorrespondingHostWeight:
            names = [name for name in names if name in self._host.graph.initializers or is_state(name)]
        weights = other.weights(names)
        for name, held in self._host_weights([name for name in names if not is_state(name)]).items():
            if TensorInfo(held) != TensorInfo(weights[name]):
                raise Error(f"the weight {name!r} is {TensorInfo(held)}, and cannot take {TensorInfo(weights[name])}")
        self._host.set_weights(weights)

    def modelToHost(self, fn: str | os.PathLike[str]) -> None:
        """Saves the model with the device's weights, and the state of its optimizer."""
        self.weightsToHost()
        self._host.save(fn)

    @abc.abstractmethod
    def _run_replicas(self, feeds: list[Tensors]) -> list[Tensors]: ...

    def _counts(self) -> tuple[int, int, int]:
        return self.dataFlow.batchesPerStep(), self.accumulationFactor, self.replicationFactor

    def _new_anchors(self) -> dict[str, Anchor]:
        flow = self.dataFlow
        return {name: Anchor(self.getInfo(name), flow.art(name), self._counts()) for name in flow.anchors()}

    def _infer(self, names: Sequence[str]) -> dict[str, TensorInfo]:
        if unknown := [name for name in names if not self._host.graph.defines(name)]:
            raise Error(f"{unknown[0]!r} is not a tensor of this model")
        return self._host.infer(names, self._given)

    def _host_weights(self, names: Sequence[str]) -> dict[str, Array]:
        if unknown := [name for name in names if name not in self._host.graph.initializers]:
            raise Error(f"{unknown[0]!r} is not a weight of this model")
        return self._host.weights(names)


class InferenceSession(_Session):
    """Computes the anchors. Dropout does nothing, and no weight changes."""

    def __init__(
        self,
        fnModel: Source,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "inference",
    ) -> None:
        if not dataFlow.anchors():
            raise Error("an InferenceSession needs an anchor")
        super().__init__(fnModel, dataFlow, inputShapeInfo, userOptions or SessionOptions(), dataFlow.anchors())
        if self.accumulationFactor > 1:
            raise Error("only a TrainingSession accumulates gradients")
        self._device_weights: dict[str, Message] | None = None
        self.weightsFromHost()

    def setRandomSeed(self, seedValue: int) -> None:
        super().setRandomSeed(seedValue)
        self._runner = self._model.runner(seed=seedValue)

    def weightsFromHost(self) -> None:
        if self._device_weights != self._host.graph.initializers:
            self._model = self._host.part(self._needed, self._given)
            self.setRandomSeed(self.getRandomSeed())
            self._device_weights = dict(self._host.graph.initializers)

    def weightsToHost(self) -> None:
        self._host.graph.initializers |= self._device_weights or {}

    def _run_replicas(self, feeds: list[Tensors]) -> list[Tensors]:
        return [self._runner(inputs) for inputs in feeds]


class TrainingSession(_Session):
    """Trains every float initializer that the loss depends on. The loss is a scalar of the model."""

    def __init__(
        self,
        fnModel: Source,
        dataFlow: DataFlow,
        loss: str,
        optimizer: Optimizer,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
    ) -> None:
        options = userOptions or SessionOptions()
        outputs = [anchor for anchor in dataFlow.anchors() if not anchor.startswith(_GRADIENT)]
        gradients = [anchor.removeprefix(_GRADIENT) for anchor in dataFlow.anchors() if anchor.startswith(_GRADIENT)]
        super().__init__(fnModel, dataFlow, inputShapeInfo, options, [loss, *outputs, *gradients])
        if self._infos[loss].nelms() != 1:
            raise Error(f"the loss {loss!r} has the shape {self._infos[loss].shape()}, but must be a scalar tensor")
        model = self._host.part(self._needed, self._given)
        expect_detached(model, loss)
        if self.replicationFactor > 1:
            expect_no_running_statistics(model)
        self._host_weights(list(optimizer._specific))

        # Replicas start a batch with the same weights, so they are further micro batches of one accumulation.
        count = self.accumulationFactor * self.replicationFactor
        self._loss_factor = count if options.accumulationAndReplicationReductionType is ReductionType.Sum else 1
        if self._loss_factor != 1:
            factor = {"scale": attribute("scale", "float", self._loss_factor)}
            model.graph.add(Node(GRAPHCORE, "Scale", [loss], [loss := f"{loss} summed"], factor))
        model.graph.outputs = [loss]
        self._optimizer = optimizer
        self._anchored_weights = [anchor for anchor in outputs if anchor in model.graph.initializers]
        self._session = transom.TrainingSession(
            model.encode(),
            transom.Loss("identity", loss, "sum"),
            optimizer._rules(),
            outputs=list(dict.fromkeys([*outputs, *self._updates])),
            gradients=gradients,
            trained=["*"],
            clip_norm=self._clip_norm(model, loss),
            accumulation=count,
        )
        self._model = model
        self._state_from_host()

    def setRandomSeed(self, seedValue: int) -> None:
        super().setRandomSeed(seedValue)
        self._session.seed = seedValue

    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        """Only values that were given as `(number, False)` may differ. The optimizer's state stays."""
        self._optimizer._expect_replaceable_by(optimizer)
        self._session.optimizer = optimizer._rules()
        self._optimizer = optimizer

    def weightsFromHost(self) -> None:
        names = list(self._session.weights)
        constants = [name for name in self._model.graph.initializers if name not in names]
        built_in = self._model.weights(constants)
        for name, value in self._host.weights(constants).items():
            if value.tobytes() != built_in[name].tobytes():
                raise Error(f"the initializer {name!r} is a constant of this session, and cannot be changed")
        self._session.set_weights(self._host.weights(names))
        self._state_from_host()

    def weightsToHost(self) -> None:
        self._host.set_weights(self._session.weights | state_of(self._session._core, self._optimizer._state_names))

    def _state_from_host(self) -> None:
        restore_state(self._session._core, self._optimizer._state_names, self._model.graph.initializers, self._host)

    def _clip_norm(self, model: Model, loss: str) -> float | None:
        clipping = self._optimizer._clipping
        if not clipping:
            return None
        used = [name for name in model.graph.upstream([loss]) if name in model.graph.initializers]
        weights = {name for name, info in self._infer(used).items() if info.data_type_lcase().startswith("float")}
        if len(clipping) > 1 or (clipping[0].weightIds is not None and not weights <= set(clipping[0].weightIds)):
            raise Error("gradients can only be clipped as one group of all weights")
        return clipping[0].maxNorm

    def _run_replicas(self, feeds: list[Tensors]) -> list[Tensors]:
        # PopART's gradients carry the loss scaling, which its optimizers take out again.
        factor = self._optimizer.getLossScalingVal() / self._loss_factor
        results = [
            step.outputs | {_GRADIENT + name: gradient * factor for name, gradient in step.gradients.items()}
            for step in map(self._session.step, feeds)
        ]
        # It reads a weight after the update, unless that comes after an accumulation.
        if self._anchored_weights and self.accumulationFactor == 1:
            updated = self._session.weights
            return [each | {name: updated.get(name, each[name]) for name in self._anchored_weights} for each in results]
        return results
