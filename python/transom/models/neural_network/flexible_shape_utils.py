"""Edits the shapes that a spec's features take. Saving the spec checks that the network can serve them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transom._core import Error
from transom._spec import EDITED_SHAPES

__all__ = [
    "NeuralNetworkImageSize",
    "NeuralNetworkImageSizeRange",
    "add_enumerated_image_sizes",
    "add_multiarray_ndshape_enumeration",
    "set_multiarray_ndshape_range",
    "update_image_size_range",
]

_FIRST_VERSION_WITH_ANY_RANK = 4


@dataclass
class NeuralNetworkImageSize:
    height: int | None = None
    width: int | None = None


@dataclass
class NeuralNetworkImageSizeRange:
    """Each range is (lowest, highest), where a highest of -1 means no limit."""

    height_range: tuple[int, int] | None = None
    width_range: tuple[int, int] | None = None

    def add_height_range(self, height_range: tuple[int, int]) -> None:
        self.height_range = height_range

    def add_width_range(self, width_range: tuple[int, int]) -> None:
        self.width_range = width_range


def set_multiarray_ndshape_range(
    spec: Any, feature_name: str, lower_bounds: Sequence[int], upper_bounds: Sequence[int]
) -> None:
    array = _feature_type(spec, feature_name, "multiArrayType")
    if not len(lower_bounds) == len(upper_bounds) == len(array.shape):
        raise Error(f"{feature_name!r} has {len(array.shape)} axes, so it needs that many lower and upper bounds")
    ranges = list(zip(lower_bounds, upper_bounds, strict=True))
    for bounds, default in zip(ranges, array.shape, strict=True):
        _expect_inside(default, bounds, feature_name)
    array.ClearField("shapeRange")
    for lowest, highest in ranges:
        array.shapeRange.sizeRanges.add(lowerBound=lowest, upperBound=highest)
    _mark_edited(spec)


def add_multiarray_ndshape_enumeration(
    spec: Any, feature_name: str, enumerated_shapes: Sequence[Sequence[int]]
) -> None:
    array = _feature_type(spec, feature_name, "multiArrayType")
    if not enumerated_shapes or any(len(shape) != len(array.shape) or min(shape) < 1 for shape in enumerated_shapes):
        raise Error(f"give shapes with {len(array.shape)} positive sizes each")
    for shape in (list(array.shape), *map(list, enumerated_shapes)):
        if all(list(known.shape) != shape for known in array.enumeratedShapes.shapes):
            array.enumeratedShapes.shapes.add(shape=shape)
    _mark_edited(spec)


def update_image_size_range(spec: Any, feature_name: str, size_range: NeuralNetworkImageSizeRange) -> None:
    image = _feature_type(spec, feature_name, "imageType")
    heights = size_range.height_range or (image.height, image.height)
    widths = size_range.width_range or (image.width, image.width)
    _expect_inside(image.height, heights, feature_name)
    _expect_inside(image.width, widths, feature_name)
    image.imageSizeRange.heightRange.lowerBound, image.imageSizeRange.heightRange.upperBound = heights
    image.imageSizeRange.widthRange.lowerBound, image.imageSizeRange.widthRange.upperBound = widths
    _mark_edited(spec)


def add_enumerated_image_sizes(
    spec: Any, feature_name: str, sizes: NeuralNetworkImageSize | Sequence[NeuralNetworkImageSize]
) -> None:
    image = _feature_type(spec, feature_name, "imageType")
    added = [sizes] if isinstance(sizes, NeuralNetworkImageSize) else sizes
    if any(min(size.height or 0, size.width or 0) < 1 for size in added):
        raise Error("an image size needs a positive height and width")
    for size in (image, *added):
        if all((known.height, known.width) != (size.height, size.width) for known in image.enumeratedSizes.sizes):
            image.enumeratedSizes.sizes.add(height=size.height, width=size.width)
    _mark_edited(spec)


def _feature_type(spec: Any, name: str, kind: str) -> Any:
    features = {feature.name: feature.type for feature in (*spec.description.output, *spec.description.input)}
    if name not in features:
        raise Error(f"there is no feature {name!r}; there are {list(features)}")
    if features[name].WhichOneof("Type") != kind:
        raise Error(f"{name!r} is of the kind {features[name].WhichOneof('Type')}, and this function edits a {kind}")
    return getattr(features[name], kind)


def _expect_inside(default: int, bounds: tuple[int, int], name: str) -> None:
    lowest, highest = bounds
    if not 0 <= lowest <= default or (highest != -1 and highest < default):
        raise Error(f"the range {lowest}..{highest} does not hold the default size {default} of {name!r}")


def _mark_edited(spec: Any) -> None:
    spec.specificationVersion = max(spec.specificationVersion, _FIRST_VERSION_WITH_ANY_RANK)
    spec.description.metadata.userDefined[EDITED_SHAPES] = ""
