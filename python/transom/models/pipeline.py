"""Core ML models that run one after another, each on the inputs and on what the earlier ones give."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from transom._core import Error
from transom._model import Model
from transom._options import ComputeUnit
from transom._scratch import ScratchFolder
from transom._spec import stages_of
from transom.models import datatypes
from transom.proto import Model_pb2

_WEIGHTS = "@model_path/weights/"
_PYTHON_TYPES: dict[Any, Any] = {
    None: datatypes.Double(),
    float: datatypes.Double(),
    int: datatypes.Int64(),
    str: datatypes.String(),
}


class Pipeline:
    """Builds `spec`. A feature is a name with one of `datatypes`, or a name alone for a double."""

    def __init__(self, input_features: Any, output_features: Any, training_features: None = None) -> None:
        if training_features is not None:
            raise Error("a pipeline cannot be updatable; leave out training_features")
        self.spec = Model_pb2.Model(specificationVersion=1)
        self.spec.pipeline.SetInParent()
        _describe(self.spec.description.input, input_features)
        _describe(self.spec.description.output, output_features)

    def add_model(self, spec: Any) -> None:
        """Appends a model or its spec."""
        _append(self.spec, spec.get_spec() if isinstance(spec, Model) else spec)


def make_pipeline(*models: Model, compute_units: ComputeUnit | None = None) -> Model:
    """Joins models by the names of their features. What no model gives is an input, and what none takes an output."""
    if not models or not all(isinstance(model, Model) for model in models):
        raise Error("make_pipeline takes one or more Core ML models")
    units = {model.compute_unit for model in models} if compute_units is None else {compute_units}
    if len(units) > 1:
        raise Error("the models have different compute units; choose with compute_units=")
    whole, weights = Model_pb2.Model(), ScratchFolder()
    given: set[str] = set()
    unused: dict[str, Any] = {}
    for number, model in enumerate(models):
        spec = model.get_spec()
        if model.weights_dir is not None:
            _move_weights(spec, Path(model.weights_dir), weights.path, f"{number}-")
        _append(whole, spec)
        for feature in spec.description.input:
            if feature.name not in given:
                whole.description.input.append(feature)
            given.add(feature.name)
            unused.pop(feature.name, None)
        unused |= {feature.name: feature for feature in spec.description.output}
        given.update(unused)
    whole.description.output.extend(unused.values())
    for field in ("predictedFeatureName", "predictedProbabilitiesName"):
        setattr(whole.description, field, getattr(spec.description, field))
    return Model(whole, weights_dir=weights.path, compute_units=units.pop())


def _describe(described: Any, features: Any) -> None:
    listed = (
        [features] if isinstance(features, str) else features.items() if isinstance(features, Mapping) else features
    )
    for feature in listed:
        name, kind = (feature, None) if isinstance(feature, str) else feature
        datatype: Any = _PYTHON_TYPES.get(kind, kind)
        datatype.describe(described.add(name=name).type)


def _append(whole: Any, spec: Any) -> None:
    whole.pipeline.names.append(f"model{len(whole.pipeline.models)}")
    whole.pipeline.models.add().ParseFromString(spec.SerializeToString())
    whole.specificationVersion = max(whole.specificationVersion, spec.specificationVersion)


def _move_weights(spec: Any, source: Path, destination: Path, prefix: str) -> None:
    """All the models of a package share one folder, so each one's files get a prefix."""
    for file in filter(Path.is_file, source.iterdir()):
        shutil.copyfile(file, destination / f"{prefix}{file.name}")
    for stage in stages_of(spec):
        for function in stage.mlProgram.functions.values():
            for value in _values_in(function.block_specializations.values()):
                if value.HasField("blobFileValue"):
                    stored = value.blobFileValue
                    stored.fileName = _WEIGHTS + prefix + stored.fileName.removeprefix(_WEIGHTS)


def _values_in(blocks: Iterable[Any]) -> Iterator[Any]:
    for op in (op for block in blocks for op in block.operations):
        yield from op.attributes.values()
        yield from (binding.value for argument in op.inputs.values() for binding in argument.arguments)
        yield from _values_in(op.blocks)
