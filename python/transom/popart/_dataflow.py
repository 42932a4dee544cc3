"""What goes into a step and what comes out of it."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

import numpy as np

from transom._core import Error
from transom.popart._tensors import Array, TensorInfo


def reservedGradientPrefix() -> str:
    """Before a tensor's name, this names its gradient."""
    return "Gradient___"


class AnchorReturnTypeId(Enum):
    Final = 0
    EveryN = 1
    All = 2
    Sum = 3


class AnchorReturnType:
    """Which values of a tensor a step returns: "All", "Final", "Sum", or "EveryN" with a period."""

    def __init__(self, artString: str, returnPeriod: int | None = None) -> None:
        ids = {kind.name.lower(): kind for kind in AnchorReturnTypeId}
        if artString.lower() not in ids:
            raise Error(f"an anchor returns All, Final, Sum or EveryN, not {artString!r}")
        self._id = ids[artString.lower()]
        if (self._id is AnchorReturnTypeId.EveryN) != (returnPeriod is not None):
            raise Error("EveryN needs a return period, and no other anchor takes one")
        if returnPeriod is not None and returnPeriod < 1:
            raise Error(f"a return period is at least 1, not {returnPeriod}")
        self._period = returnPeriod or 1

    def id(self) -> AnchorReturnTypeId:
        return self._id

    def rp(self) -> int:
        return self._period


class DataFlow:
    """How many batches a step runs, and the tensors that it returns, which are its anchors."""

    def __init__(
        self,
        batchesPerStep: int = 1,
        anchorTensors: Mapping[str, AnchorReturnType] | Iterable[str] = (),
        anchorReturnType: AnchorReturnType | None = None,
        *,
        anchorIds: Iterable[str] = (),
    ) -> None:
        if batchesPerStep < 1:
            raise Error(f"a step has at least one batch, not {batchesPerStep}")
        if isinstance(anchorTensors, str):
            raise TypeError("the anchors are a list of names, or a dict")
        self._batches = batchesPerStep
        self._anchors = dict.fromkeys([*anchorTensors, *anchorIds], anchorReturnType or AnchorReturnType("All"))
        if isinstance(anchorTensors, Mapping):
            self._anchors |= anchorTensors
        for name, returned in self._anchors.items():
            if not isinstance(returned, AnchorReturnType):
                raise TypeError(f"the anchor {name!r} needs an AnchorReturnType, not {returned!r}")
            if batchesPerStep % returned.rp() != 0:
                raise Error(f"the return period {returned.rp()} of {name!r} does not divide {batchesPerStep} batches")

    def batchesPerStep(self) -> int:
        return self._batches

    def anchors(self) -> list[str]:
        return list(self._anchors)

    def nAnchors(self) -> int:
        return len(self._anchors)

    def isAnchored(self, tensorId: str) -> bool:
        return tensorId in self._anchors

    def art(self, tensorId: str) -> AnchorReturnType:
        return self._anchors[tensorId]


class Anchor:
    """Gathers one tensor over a step, whose micro batches are indexed by (batch, accumulation, replica)."""

    def __init__(self, info: TensorInfo, returned: AnchorReturnType, counts: tuple[int, int, int]) -> None:
        self._returned = returned
        self._keeps_each = returned.id() in (AnchorReturnTypeId.All, AnchorReturnTypeId.EveryN)
        batches, accumulations, replicas = counts
        outer = (batches // returned.rp(), accumulations, replicas) if self._keeps_each else (1, 1, replicas)
        self.values = np.zeros((*outer, *info.shape()), info.data_type_lcase())

    def record(self, index: tuple[int, ...], value: Array) -> None:
        batch, accumulation, replica = index
        if self._returned.id() is AnchorReturnTypeId.Sum:
            self.values[0, 0, replica] += value
        elif self._keeps_each:
            # A period counts micro batches, and its last one stays.
            accumulations = self.values.shape[1]
            period = (batch * accumulations + accumulation) // self._returned.rp()
            self.values[period // accumulations, period % accumulations, replica] = value
        else:
            self.values[0, 0, replica] = value

    def array(self) -> Array:
        """In the shape that the user sees, which has no outer axis of size 1."""
        return self.values.squeeze(tuple(axis for axis in range(3) if self.values.shape[axis] == 1))


def shaped(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    """As in PopART, only the number of elements has to fit."""
    array = np.asarray(given)
    if array.size != np.prod(shape, dtype=int):
        raise Error(f"the array for {name!r} has the shape {list(array.shape)}, and needs the size of {list(shape)}")
    return array.reshape(shape)


def expect_buffer(name: str, buffer: Any, like: Array) -> None:
    if not isinstance(buffer, np.ndarray) or buffer.dtype != like.dtype or not buffer.flags.writeable:
        raise Error(f"{name!r} needs a writable array of {like.dtype}")
    shaped(name, buffer, like.shape)


def fill(name: str, buffer: Any, value: Array) -> None:
    expect_buffer(name, buffer, value)
    buffer[...] = value.reshape(buffer.shape)


class PyStepIO:
    """The arrays that a step reads and fills. They are held, not copied, so one object can serve every step."""

    def __init__(self, inputs: Mapping[str, Any], outputs: Mapping[str, Array]) -> None:
        self._inputs, self._outputs = dict(inputs), dict(outputs)

    def enableRuntimeAsserts(self, enabled: bool) -> None:
        """Has no effect: arrays are always checked."""

    def _read(self, name: str, info: TensorInfo, count: int) -> Array:
        if name not in self._inputs:
            raise Error(f"the PyStepIO has no array for the input {name!r}")
        return shaped(name, self._inputs[name], (count, *info.shape()))

    def _expect(self, name: str, anchor: Anchor) -> None:
        expect_buffer(name, self._outputs.get(name), anchor.array())

    def _write(self, name: str, anchor: Anchor) -> None:
        fill(name, self._outputs[name], anchor.values)


class PyStepIOCallback:
    """Asks functions for the array of each input and anchor, once for each micro batch."""

    def __init__(
        self,
        input_callback: Callable[[str, bool], Any],
        input_complete_callback: Callable[[str], object],
        output_callback: Callable[[str], Array],
        output_complete_callback: Callable[[str], object],
    ) -> None:
        self._input, self._input_complete = input_callback, input_complete_callback
        self._output, self._output_complete = output_callback, output_complete_callback

    def _read(self, name: str, info: TensorInfo, count: int) -> Array:
        batches = []
        for _ in range(count):
            batches.append(shaped(name, self._input(name, False), tuple(info.shape())).copy())
            self._input_complete(name)
        return np.stack(batches)

    def _expect(self, name: str, anchor: Anchor) -> None:
        """The arrays are not known before they are asked for."""

    def _write(self, name: str, anchor: Anchor) -> None:
        for index in np.ndindex(anchor.values.shape[:3]):
            fill(name, self._output(name), anchor.values[index])
            self._output_complete(name)


class PyWeightsIO:
    """Arrays by the names of weights, which `readWeights` fills and `writeWeights` takes."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._weights = dict(weights)


class InputShapeInfo:
    """The types of inputs for which a model leaves sizes open."""

    def __init__(self) -> None:
        self._infos: dict[str, TensorInfo] = {}

    def add(self, tensorId: str, info: TensorInfo) -> None:
        self._infos[tensorId] = info

    def get(self, tensorId: str) -> TensorInfo:
        return self._infos[tensorId]

    def has(self, tensorId: str) -> bool:
        return tensorId in self._infos
