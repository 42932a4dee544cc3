"""Lets code that imports `coremltools` get Transom."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from transom._core import Error

_NAME = "coremltools"
_VERSION = "9.0"
"""That of the interface, which scripts compare with what they need."""


def _own_name(name: str) -> str:
    return "transom" + name.removeprefix(_NAME)


class _Alias(ModuleType):
    """One of Transom's modules under the other name."""

    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            return _VERSION
        value = getattr(sys.modules[_own_name(self.__name__)], name)
        is_submodule = isinstance(value, ModuleType) and value.__name__ == f"{_own_name(self.__name__)}.{name}"
        return importlib.import_module(f"{self.__name__}.{name}") if is_submodule else value


class _Distribution(importlib.metadata.Distribution):
    """Keeps scripts that check their requirements from installing the original."""

    def read_text(self, filename: str) -> str | None:
        return f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _NAME or importlib.util.find_spec(_own_name(name)) is None:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        importlib.import_module(_own_name(module.__name__))

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if getattr(context, "name", None) == _NAME:
            yield _Distribution()


def install_as_coremltools() -> None:
    """From now on, `import coremltools` gives Transom, anywhere in this process."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if _NAME in sys.modules:
        raise Error("coremltools is imported already; call install_as_coremltools() before anything imports it")
    sys.meta_path.insert(0, _Finder())
