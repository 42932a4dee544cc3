"""Reads and writes a Core ML model's `Model` message, which coremltools calls its spec."""

from __future__ import annotations

import os
import warnings
from typing import Any

from transom import _core

EDITED_SHAPES = "transom.edited_shapes"
"""A metadata key that asks for the shapes to be checked when the spec is saved. It is not saved itself."""


def spec_of(source: _core.ModelSource) -> Any:
    from transom._messages import message_class

    return message_class("Model").FromString(source.spec()[0])


def stages_of(spec: Any) -> list[Any]:
    """The models in a pipeline, however deep, or else the model itself."""
    kind = spec.WhichOneof("Type")
    if kind not in ("pipeline", "pipelineClassifier", "pipelineRegressor"):
        return [spec]
    pipeline = spec.pipeline if kind == "pipeline" else getattr(spec, kind).pipeline
    return [stage for model in pipeline.models for stage in stages_of(model)]


def suffix_for(spec: Any) -> str:
    return ".mlpackage" if any(stage.HasField("mlProgram") for stage in stages_of(spec)) else ".mlmodel"


def _unfix_outputs(spec: Any) -> None:
    """A device pads or refuses an output whose declared shape is not the one that it computes."""
    for output in spec.description.output:
        array, image = output.type.multiArrayType, output.type.imageType
        if output.type.HasField("multiArrayType") and not array.WhichOneof("ShapeFlexibility"):
            array.ClearField("shape")
        elif output.type.HasField("imageType") and not image.WhichOneof("SizeFlexibility"):
            for side in (image.imageSizeRange.heightRange, image.imageSizeRange.widthRange):
                side.lowerBound, side.upperBound = 1, -1


def save_spec(
    spec: Any,
    filename: str | os.PathLike[str],
    auto_set_specification_version: bool = False,
    weights_dir: str | os.PathLike[str] | None = None,
) -> None:
    """Writes an .mlmodel or an .mlpackage. An ML Program needs its `weights_dir`.

    If `flexible_shape_utils` changed the shapes, and an op cannot serve the new ones, that is an error.
    """
    if auto_set_specification_version:
        raise _core.Error("auto_set_specification_version is not supported; set spec.specificationVersion")
    edited = EDITED_SHAPES in spec.description.metadata.userDefined
    if edited:
        spec = type(spec).FromString(spec.SerializeToString())
        del spec.description.metadata.userDefined[EDITED_SHAPES]
        if not spec.HasField("mlProgram"):
            _unfix_outputs(spec)
    _core.save_spec(spec.SerializeToString(deterministic=True), os.fspath(weights_dir or ""), filename, edited)
    if edited:
        warnings.warn(
            "Every op takes the new shapes, but a number that the conversion worked out from the old ones would not "
            "show. Compare with the source, as by `transom verify`.",
            stacklevel=2,
        )
