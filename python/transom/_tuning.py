"""coremltools' settings for its own passes and for Apple's compiler. They are accepted, and have no effect."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

ReshapeFrequency = Enum("ReshapeFrequency", "Frequent Infrequent")
SpecializationStrategy = Enum("SpecializationStrategy", "Default FastPrediction")


class _Preset:
    """Each use gives a new pipeline, since scripts go on to edit it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name.lower()

    def __get__(self, instance: object, owner: type) -> PassPipeline:
        return PassPipeline(pipeline_name=self._name)


class PassPipeline:
    """A list of the names of passes."""

    DEFAULT = _Preset()
    EMPTY = _Preset()
    CLEANUP = _Preset()
    DEFAULT_PALETTIZATION = _Preset()
    DEFAULT_PRUNING = _Preset()

    def __init__(self, pass_names: Iterable[str] | None = None, pipeline_name: str = "default") -> None:
        self.passes, self.pipeline_name = list(pass_names or ()), pipeline_name
        self._options: dict[str, dict[str, Any]] = {}

    @classmethod
    def get_pipeline(cls, pipeline_name: str) -> PassPipeline:
        return cls(pipeline_name=pipeline_name)

    def append_pass(self, pass_name: str) -> None:
        self.passes.append(pass_name)

    def insert_pass(self, index: int, pass_name: str) -> None:
        self.passes.insert(index, pass_name)

    def remove_pass(self, index: int) -> None:
        del self.passes[index : index + 1 or None]

    def remove_passes(self, passes_names: Iterable[str]) -> None:
        removed = set(passes_names)
        self.passes = [name for name in self.passes if name not in removed]

    def set_options(self, pass_name: str, options: Mapping[str, Any], override: bool = True) -> None:
        if override or pass_name not in self._options:
            self._options[pass_name] = dict(options)

    def get_options(self, pass_name: str) -> dict[str, Any] | None:
        return self._options.get(pass_name)
