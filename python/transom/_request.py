"""Spells `convert`'s descriptions of inputs and outputs as the core's options."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transom._core import Error
from transom._inputs import (
    ClassifierConfig,
    DetectorConfig,
    EnumeratedShapes,
    ImageType,
    InputType,
    RangeDim,
    Shape,
    StateType,
    TensorType,
)
from transom._options import colorlayout

Options = dict[str, Any]


@dataclass(frozen=True)
class Input:
    """An input with each flexible size as a named range, which is what capturing a module needs."""

    name: str | None
    shape: tuple[int | RangeDim, ...] | None
    dtype: Any
    image: ImageType | None
    default_value: Any = None


class Request:
    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        classifier: Any,
        states: Any,
        detector: Any = None,
        fixed: Any = None,
        noise_as_input: bool = False,
    ) -> None:
        described = list(_flattened(inputs, "inputs"))
        if isinstance(outputs, (list, tuple)):
            outputs = [TensorType(entry) if isinstance(entry, str) else entry for entry in outputs]
        self._outputs = list(_flattened(outputs, "outputs"))
        if classifier is not None and not isinstance(classifier, ClassifierConfig):
            raise Error("classifier_config must be a ClassifierConfig")
        if not isinstance(states or [], (list, tuple)) or not all(isinstance(s, StateType) for s in states or ()):
            raise Error("states must be a list of StateType")
        if detector is not None and not isinstance(detector, DetectorConfig):
            raise Error("detector_config must be a DetectorConfig")
        self._classifier, self._detector, self._noise_as_input = classifier, detector, bool(noise_as_input)
        self.fixed = _fixed_values({} if fixed is None else fixed)
        self.declares_ranges = True
        """Whether the file will say which sizes it takes."""
        self.states: Sequence[StateType] = states or ()

        shapes = [entry.shape for entry in described]
        taken = {
            size.symbol
            for shape in shapes
            if isinstance(shape, Shape)
            for size in shape.shape
            if isinstance(size, RangeDim)
        }
        self._unused = (name for number in itertools.count() if (name := f"size{number}") not in taken)
        self._ranges: dict[str, RangeDim] = {}
        self._names: dict[object, str] = {}
        self._lists: dict[str, tuple[int, ...]] = {}
        self._usual = _usual_position([shape for shape in shapes if isinstance(shape, EnumeratedShapes)])
        self.inputs = [
            Input(
                entry.name,
                self._sizes_of(entry.shape),
                getattr(entry, "dtype", None),
                entry if isinstance(entry, ImageType) else None,
                getattr(entry, "default_value", None),
            )
            for entry in described
        ]

    def order_by(self, names: Sequence[str]) -> None:
        """Gives each description that has the name of an input to that input, and the rest to the others in order."""
        by_name = {entry.name: entry for entry in reversed(self.inputs) if entry.name in names}
        others = [entry for entry in self.inputs if by_name.get(entry.name) is not entry]
        blank = Input(None, None, None, None)
        ordered = [by_name.get(name) or (others.pop(0) if others else blank) for name in names] + others
        while ordered and ordered[-1] is blank:
            ordered.pop()
        self.inputs = ordered

    @property
    def has_enumerated_shapes(self) -> bool:
        return bool(self._lists)

    def hold(self, symbol: str | None, value: int) -> None:
        """Makes a flexible size a fixed one."""
        del self._ranges[symbol or ""]

        def held(size: int | RangeDim) -> int | RangeDim:
            return value if isinstance(size, RangeDim) and size.symbol == symbol else size

        self.inputs = [replace(entry, shape=entry.shape and tuple(map(held, entry.shape))) for entry in self.inputs]

    def _sizes_of(self, shape: Shape | EnumeratedShapes | None) -> tuple[int | RangeDim, ...] | None:
        if isinstance(shape, Shape):
            pairs = zip(shape.shape, shape.default, strict=True)
            return tuple(self._named(size, usual) if isinstance(size, RangeDim) else size for size, usual in pairs)
        return None if shape is None else tuple(map(self._listed, zip(*(s.default for s in shape.shapes), strict=True)))

    def _named(self, size: RangeDim, usual: int, key: object = None) -> RangeDim:
        name = size.symbol or self._names.get(key or size) or self._names.setdefault(key or size, next(self._unused))
        known = self._ranges.setdefault(name, RangeDim(size.lower_bound, size.upper_bound, usual, name))
        if (known.lower_bound, known.upper_bound, known.default) != (size.lower_bound, size.upper_bound, usual):
            raise Error(f"the symbol {name!r} is given two different ranges or defaults")
        return known

    def _listed(self, values: tuple[int, ...]) -> int | RangeDim:
        """Axes that list the same values are one size."""
        if len(set(values)) == 1:
            return values[0]
        size = self._named(RangeDim(min(values), max(values)), values[self._usual], key=values)
        self._lists[size.symbol or ""] = values
        return size

    def options(self, input_names: Sequence[str], output_names: Sequence[str], buffer_prefix: str) -> Options:
        """The names are the model's own, for where the descriptions have none."""
        inputs = itertools.zip_longest(map(_input_options, self.inputs), input_names)
        # A name that the model made up makes way for the same one from the user.
        asked = {entry.name for entry in self._outputs}
        own_names = [name + "_" * (name in asked) for name in output_names]
        outputs = itertools.zip_longest(map(_output_options, self._outputs), own_names)
        return {
            "inputs": [_with_name(options, name) for options, name in inputs],
            "outputs": [_with_name(options, name) for options, name in outputs],
            "sizes": [
                {
                    "name": name,
                    "lowest": size.lower_bound,
                    "highest": None if size.upper_bound < 0 else size.upper_bound,
                    "usual": size.default,
                }
                for name, size in self._ranges.items()
            ],
            "enumerated_sizes": [
                dict(zip(self._lists, values, strict=True)) for values in zip(*self._lists.values(), strict=True)
            ],
            "classifier": self._classifier and _classifier_options(self._classifier),
            "detector": self._detector and {"labels": self._detector.class_labels, **vars(self._detector)},
            "fixed_inputs": [{"name": name, "value": value} for name, value in self.fixed.items()],
            "noise_as_input": self._noise_as_input,
            "states": [
                {
                    "buffer": buffer_prefix + state.name,
                    "name": state.name.replace(".", "_"),
                    "shape": state.wrapped_type.shape and state.wrapped_type.shape.default,
                }
                for state in self.states
            ],
        }


def _fixed_values(given: Any) -> dict[str, float | None]:
    if not isinstance(given, Mapping):
        raise Error("fixed_inputs must be a dict from the name of an input to a number or None")
    for name, value in given.items():
        if value is not None and not (isinstance(value, (numbers.Real, np.bool_)) and math.isfinite(value)):
            raise Error(f"the input {name!r} can be fixed to a finite number or to None, not to {value!r}")
    return {str(name): None if value is None else float(value) for name, value in given.items()}


def _flattened(entries: Any, role: str) -> Iterator[InputType]:
    if not isinstance(entries, (list, tuple, type(None))):
        raise Error(f"{role} must be a list of TensorType or ImageType")
    for entry in entries or ():
        yield from [entry] if isinstance(entry, (TensorType, ImageType)) else _flattened(entry or 0, role)


def _usual_position(lists: Sequence[EnumeratedShapes]) -> int:
    if len({len(entry.shapes) for entry in lists}) > 1:
        raise Error("the enumerated shapes of several inputs are paired by position, so they need lists of one length")
    stated = [entry for entry in lists if entry.has_default]
    for position in range(len(stated[0].shapes) if stated else 1):
        if all(entry.shapes[position].default == entry.default for entry in stated):
            return position
    raise Error("the defaults of the enumerated shapes must be at the same position in their lists")


def _with_name(options: Options | None, own: str | None) -> Options:
    return {**(options or {}), "name": (options or {}).get("name") or own or ""}


def _dtype_name(dtype: Any) -> str | None:
    return None if dtype is None else str(np.dtype(dtype).name)


def _layout_number(image: ImageType) -> int:
    return list(colorlayout).index(image.color_layout)


def _input_options(entry: Input) -> Options:
    image = entry.image
    return {
        "name": entry.name,
        "shape": entry.shape and [size.symbol if isinstance(size, RangeDim) else size for size in entry.shape],
        "dtype": _dtype_name(entry.dtype),
        "image": image
        and {"layout": _layout_number(image), "scales": np.ravel(image.scale).tolist(), "bias": image.bias},
        "default_value": None if entry.default_value is None else float(np.ravel(entry.default_value)[0]),
    }


def _output_options(entry: InputType) -> Options:
    if entry.shape is not None:
        raise Error("an output cannot be given a shape: it follows from the inputs")
    if getattr(entry, "default_value", None) is not None:
        raise Error("an output cannot have a default_value")
    if not isinstance(entry, ImageType):
        return {"name": entry.name, "dtype": _dtype_name(getattr(entry, "dtype", None))}
    if entry.scale != 1 or any(entry.bias):
        raise Error("an image output has no scale or bias; make the model return values from 0 to 255")
    return {"name": entry.name, "image": _layout_number(entry)}


def _classifier_options(config: ClassifierConfig) -> Options:
    scores = config.predicted_probabilities_output or ""
    return {"labels": config.class_labels, "label_output": config.predicted_feature_name, "scores": scores}
