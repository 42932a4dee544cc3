"""Several models as the functions of one file, in coremltools' spelling."""

from __future__ import annotations

import os
from pathlib import Path

from transom import _core
from transom._core import Error
from transom._report import Report, parse_report, warn_of_notes

ModelPath = str | os.PathLike[str]


class MultiFunctionDescriptor:
    """Lists the functions for `save_multifunction`. With a path, it starts with all those of that model."""

    def __init__(self, model_path: ModelPath | None = None) -> None:
        self._functions: dict[str, tuple[ModelPath, str]] = {}
        self._default: str | None = None
        if model_path is not None:
            self.add_model(model_path)

    def add_function(self, model_path: ModelPath, src_function_name: str, target_function_name: str) -> None:
        if src_function_name not in (names := _function_names(model_path)):
            raise Error(f"{os.fspath(model_path)} has no function {src_function_name!r}; it has {names}")
        if target_function_name in self._functions:
            raise Error(f"there is a function {target_function_name!r} already")
        self._functions[target_function_name] = Path(model_path).absolute(), src_function_name

    def add_model(self, model_path: ModelPath) -> None:
        for name in _function_names(model_path):
            self.add_function(model_path, name, name)

    def remove_function(self, function_name: str) -> None:
        self._expect_listed(function_name)
        del self._functions[function_name]

    @property
    def default_function_name(self) -> str | None:
        return self._default

    @default_function_name.setter
    def default_function_name(self, name: str) -> None:
        self._default = name

    def _expect_listed(self, name: str | None) -> None:
        if name not in self._functions:
            raise Error(f"there is no function {name!r}; there are {list(self._functions)}")


def save_multifunction(desc: MultiFunctionDescriptor, destination_path: ModelPath) -> Report:
    """Writes an .mlpackage or an .aimodel in which equal weights are stored once, and verifies each function."""
    if desc.default_function_name is None:
        raise Error("set the descriptor's default_function_name first")
    desc._expect_listed(desc.default_function_name)
    names = sorted(desc._functions, key=lambda name: name != desc.default_function_name)
    report = parse_report(
        *_core.combine([(name, *desc._functions[name]) for name in names], destination_path), None, []
    )
    warn_of_notes(report)
    return report


def _function_names(path: ModelPath) -> list[str]:
    return _core.load(_core.open_source(path), "").function_names or ["main"]
