"""A model that can be run and saved."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import Any

from numpy.typing import NDArray

from transom import _core
from transom._arrays import pack, unpack
from transom._report import Report


class Model:
    """Made by `convert` and `load`."""

    def __init__(self, core: _core.Model, report: Report | None = None) -> None:
        self._core = core
        self.report = report
        """What the conversion checked and found. None for a model that was loaded."""

    @property
    def input_names(self) -> list[str]:
        return self._core.input_names

    @property
    def output_names(self) -> list[str]:
        return self._core.output_names

    def predict(self, data: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Runs the model on the CPU. Arrays are cast to the declared types, and the outputs come in order."""
        if not isinstance(data, Mapping) or not all(isinstance(name, str) and name for name in data):
            raise _core.Error(f"predict takes a dict from input name to array; the inputs are {self.input_names}")
        outputs = self._session.run([pack(name, value) for name, value in data.items()])
        return {name: unpack(dtype, shape, contents) for name, dtype, shape, contents in outputs}

    def save(self, save_path: str | PathLike[str]) -> None:
        """Writes the model. With another format's extension, it is converted with the default options."""
        self._core.save(save_path)

    @cached_property
    def _session(self) -> _core.Session:
        return _core.Session(self._core)

    def __repr__(self) -> str:
        return f"<transom.Model inputs={self.input_names} outputs={self.output_names}>"


def load(path: str | PathLike[str]) -> Model:
    """Reads a .pt2, TorchScript, ONNX or Core ML model."""
    return Model(_core.load(path))
