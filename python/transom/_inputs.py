"""Descriptions of a model's inputs and outputs, with coremltools' names and defaults."""

from __future__ import annotations

import numbers
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transom._core import Error, read_labels
from transom._options import colorlayout


def _size(value: Any, what: str) -> int:
    try:
        size = operator.index(value)
    except TypeError:
        raise Error(f"{what} must be an integer, not {value!r}") from None
    if not 0 <= size < 2**62:
        raise Error(f"{what} cannot be {size}; a flexible size is a RangeDim")
    return size


class RangeDim:
    """A size between two bounds, both included. Axes that share one object, or one `symbol`, are equal.

    An `upper_bound` of -1 keeps the model's own limit. The default size is `lower_bound` unless given.
    """

    def __init__(
        self, lower_bound: int = 1, upper_bound: int = -1, default: int | None = None, symbol: str | None = None
    ) -> None:
        self.lower_bound = _size(lower_bound, "lower_bound")
        self.upper_bound = -1 if upper_bound == -1 else _size(upper_bound, "upper_bound")
        self.default = self.lower_bound if default is None else _size(default, "default")
        self.symbol = symbol
        if self.default not in self:
            raise Error(f"{self!r} does not hold its default")

    def __contains__(self, size: int) -> bool:
        return size >= self.lower_bound and (self.upper_bound < 0 or size <= self.upper_bound)

    def __repr__(self) -> str:
        return f"RangeDim({self.lower_bound}, {self.upper_bound}, default={self.default}, symbol={self.symbol!r})"


class Shape:
    """Fixed and flexible sizes. `default` overrides the defaults of the flexible ones."""

    def __init__(self, shape: Sequence[int | RangeDim], default: Sequence[int] | None = None) -> None:
        if not isinstance(shape, (Sequence, np.ndarray)) or isinstance(shape, str):
            raise Error(f"a shape is a list or a tuple, not {shape!r}")
        self.shape = tuple(size if isinstance(size, RangeDim) else _size(size, "a size") for size in shape)
        usual = tuple(size.default if isinstance(size, RangeDim) else size for size in self.shape)
        self.default = usual if default is None else tuple(_size(size, "a default size") for size in default)
        pairs = zip(self.shape, self.default, strict=False)
        fits = all(given in size if isinstance(size, RangeDim) else given == size for size, given in pairs)
        if not fits or len(self.default) != len(self.shape):
            raise Error(f"the default {self.default} is not a case of the shape {self.shape}")

    def to_list(self, default: bool = False) -> list[int] | None:
        """The sizes, if they are fixed or `default` is asked for."""
        return list(self.default) if default or self.shape == self.default else None

    def __repr__(self) -> str:
        return f"Shape({self.shape})"


class EnumeratedShapes:
    """The only shapes that an input takes. The lists of several inputs are paired by position."""

    def __init__(self, shapes: Sequence[Sequence[int] | Shape], default: Sequence[int] | None = None) -> None:
        self.shapes = [shape if isinstance(shape, Shape) else Shape(shape) for shape in shapes]
        if len(self.shapes) < 2 or any(shape.to_list() is None for shape in self.shapes):
            raise Error("EnumeratedShapes takes at least two shapes, without a RangeDim")
        if len({len(shape.shape) for shape in self.shapes}) > 1:
            raise Error("enumerated shapes must all have the same number of axes")
        self.default = self.shapes[0].default if default is None else Shape(default).default
        self.has_default = default is not None
        if self.default not in [shape.default for shape in self.shapes]:
            raise Error(f"the default {self.default} is not among the enumerated shapes")

    def __repr__(self) -> str:
        return f"EnumeratedShapes({[shape.shape for shape in self.shapes]}, default={self.default})"


AnyShape = Sequence["int | RangeDim"] | Shape | EnumeratedShapes


class InputType:
    """Describes the model's input or output at the same position. What is None stays as it is."""

    def __init__(self, name: str | None, shape: AnyShape | None) -> None:
        if name is not None and not isinstance(name, str):
            raise Error(f"a name is a string, not {name!r}")
        self.name = name
        self.shape = shape if shape is None or isinstance(shape, (Shape, EnumeratedShapes)) else Shape(shape)


class TensorType(InputType):
    """An array. With a `default_value`, it is optional in Core ML, and all its elements are that if it is left out."""

    def __init__(
        self, name: str | None = None, shape: AnyShape | None = None, dtype: Any = None, default_value: Any = None
    ) -> None:
        super().__init__(name, shape)
        self.default_value = default_value
        if default_value is not None:
            values = np.asarray(default_value)
            if values.dtype.kind not in "biuf" or len(np.unique(values)) != 1 or not np.isfinite(values).all():
                raise Error("Core ML keeps one finite number as a default_value, so all its elements must be equal")
            if values.ndim > 0 and isinstance(self.shape, Shape) and values.shape != self.shape.default:
                raise Error(f"the default_value has the shape {values.shape}, and the input {self.shape.default}")
        try:
            self.dtype = None if dtype is None else np.dtype(dtype).type
        except TypeError:
            raise Error(f"dtype must be a NumPy type, not {dtype!r}") from None

    def __repr__(self) -> str:
        return f"TensorType(name={self.name!r}, shape={self.shape}, dtype={self.dtype})"


class ImageType(InputType):
    """An image of 1 x channels x height x width. For an input, the model gets `pixel * scale + bias`.

    Each of the two is one number, or one for each channel. A gray image of bytes always reaches the model as floats, so
    `grayscale_use_uint8` makes no difference.
    """

    def __init__(
        self,
        name: str | None = None,
        shape: AnyShape | None = None,
        scale: float | Sequence[float] = 1.0,
        bias: float | Sequence[float] | None = None,
        color_layout: colorlayout | str = colorlayout.RGB,
        channel_first: bool | None = None,
        grayscale_use_uint8: bool = False,
    ) -> None:
        super().__init__(name, shape)
        if channel_first is not None and not channel_first:
            raise Error("channel_first=False is not supported; permute the image inside the model")
        try:
            self.color_layout = colorlayout(getattr(color_layout, "value", color_layout))
            self.scale = float(scale) if np.ndim(scale) == 0 else [float(value) for value in np.ravel(scale)]  # type: ignore[arg-type]
            self.bias = [] if bias is None else [float(value) for value in np.ravel(bias)]
        except (TypeError, ValueError) as error:
            raise Error(f"an image takes a colorlayout, and numbers as its scale and its bias: {error}") from None
        if not np.isfinite([*np.ravel(self.scale), *self.bias]).all() or np.size(self.scale) == 0:
            raise Error("an image's scale and bias must be finite")

    def __repr__(self) -> str:
        return f"ImageType(name={self.name!r}, shape={self.shape}, color_layout={self.color_layout})"


class StateType:
    """A buffer that the model keeps between predictions. `name` is as in `named_buffers`."""

    def __init__(self, wrapped_type: TensorType, name: str | None = None) -> None:
        if not isinstance(wrapped_type, TensorType) or wrapped_type.name is not None or not name:
            raise Error("a StateType takes a TensorType without a name, and the name of a buffer")
        if wrapped_type.dtype not in (None, np.float16, np.float32):
            raise Error("a state can only hold floats")
        shape = wrapped_type.shape
        if shape is not None and (not isinstance(shape, Shape) or shape.to_list() is None):
            raise Error("a state has a fixed shape")
        self.wrapped_type = wrapped_type
        self.name = name


class ClassifierConfig:
    """`class_labels` is a list of strings or of integers, or the path of a file with a label on each line."""

    def __init__(
        self,
        class_labels: Any,
        predicted_feature_name: str | None = "classLabel",
        predicted_probabilities_output: str | None = None,
    ) -> None:
        if isinstance(class_labels, (str, os.PathLike)):
            try:
                class_labels = read_labels(Path(class_labels))
            except Error as error:
                raise Error(f"cannot read the class labels: {error}") from None
        labels = list(class_labels)
        if not labels or not all(isinstance(label, str) for label in labels):
            try:
                labels = [operator.index(label) for label in labels or [None]]
            except TypeError:
                raise Error("class labels must be all strings or all integers, and there must be some") from None
        self.class_labels = labels
        self.predicted_feature_name = predicted_feature_name or "classLabel"
        self.predicted_probabilities_output = predicted_probabilities_output


class DetectorConfig:
    """Makes a Core ML model an object detector for Apple's Vision, by a pipeline with non-maximum suppression.

    The model gives the confidence of each class as [boxes, classes], and then the centre, width and height of each box
    as [boxes, 4], in parts of the image's size. The thresholds are the defaults of two optional inputs.
    """

    def __init__(
        self,
        class_labels: Any,
        iou_threshold: float = 0.45,
        confidence_threshold: float = 0.25,
        per_class: bool = True,
    ) -> None:
        self.class_labels = [str(label) for label in ClassifierConfig(class_labels).class_labels]
        for threshold in (iou_threshold, confidence_threshold):
            if not isinstance(threshold, numbers.Real) or not 0 <= float(threshold) <= 1:
                raise Error(f"a threshold lies between 0 and 1, and cannot be {threshold!r}")
        self.iou_threshold, self.confidence_threshold = float(iou_threshold), float(confidence_threshold)
        self.per_class = bool(per_class)
