"""Reads, edits and writes a Core ML model's spec, and joins and splits models."""

from __future__ import annotations

import os
import platform
import re
import sys
from collections.abc import Callable, MutableSequence
from pathlib import Path
from typing import Any

from transom._core import Error, open_source
from transom._functions import MultiFunctionDescriptor, save_multifunction
from transom._model import Model
from transom._scratch import ScratchFolder
from transom._spec import save_spec, spec_of, stages_of
from transom._splitting import split_model
from transom.models.pipeline import make_pipeline

__all__ = [
    "MultiFunctionDescriptor",
    "bisect_model",
    "load_spec",
    "make_pipeline",
    "rename_feature",
    "save_multifunction",
    "save_spec",
    "split_model",
]

Rename = Callable[[str], str]


def _is_macos() -> bool:
    return sys.platform == "darwin"


def _macos_version() -> tuple[int, ...]:
    """Empty on other systems. Apple's own scripts import this and `_is_macos`, in spite of their names."""
    return tuple(map(int, filter(None, platform.mac_ver()[0].split("."))))


def load_spec(model_path: str | os.PathLike[str]) -> Any:
    """The `Model` message of an .mlmodel or an .mlpackage."""
    return spec_of(open_source(model_path))


def bisect_model(
    model: Any,
    output_dir: str | os.PathLike[str],
    merge_chunks_to_pipeline: bool = False,
    check_output_correctness: bool = True,
) -> None:
    """`split_model` into two halves, in coremltools' spelling. They can also be written as one pipeline."""
    if not merge_chunks_to_pipeline:
        split_model(model, output_dir, verify=check_output_correctness)
        return
    is_path = isinstance(model, (str, os.PathLike))
    scratch = ScratchFolder()
    parts = split_model(model, scratch.path, verify=check_output_correctness)
    original = Model(model) if is_path else model
    whole = original.get_spec().description
    if whole.state or len(original.function_names) > 1:
        raise Error("a pipeline can hold no states and only one function; leave out merge_chunks_to_pipeline")
    joined = make_pipeline(*map(Model, parts))
    spec = joined.get_spec()
    # An output of the first half stays one, even if the second half reads it.
    spec.description.CopyFrom(whole)
    name = f"{Path(model).stem}_chunked_pipeline" if is_path else "chunked_pipeline"
    Path(output_dir).mkdir(parents=True, exist_ok=True)
    save_spec(spec, Path(output_dir, name + parts[0].suffix), weights_dir=joined.weights_dir)


def rename_feature(
    spec: Any, current_name: str, new_name: str, rename_inputs: bool = True, rename_outputs: bool = True
) -> None:
    """Renames an input or an output, in the description and throughout the network."""
    if stages_of(spec) != [spec]:
        raise Error("the features of a pipeline cannot be renamed; rename them in its models, and join those again")
    description = spec.description
    candidates = [*(description.input if rename_inputs else ()), *(description.output if rename_outputs else ())]
    features = [feature for feature in candidates if feature.name == current_name]
    if not features:
        raise Error(f"there is no feature {current_name!r}; there are {[feature.name for feature in candidates]}")
    if spec.HasField("mlProgram") and not re.fullmatch(r"[A-Za-z_]\w*", new_name, re.ASCII):
        raise Error(f"{new_name!r} is not a name that an ML Program allows; use letters, digits and underscores")

    used: set[str] = set()
    _rename_all(spec, lambda name: used.add(name) or name)  # type: ignore[func-returns-value]
    if new_name in {feature.name for feature in (*description.input, *description.output, *description.state)} - {
        current_name
    }:
        raise Error(f"the name {new_name!r} is taken")
    # A value inside the network that has the new name makes way.
    spare = next(name for count in range(1, len(used) + 2) if (name := new_name + "_" * count) not in used)
    _rename_all(spec, lambda name: new_name if name == current_name else spare if name == new_name else name)
    for feature in features:
        feature.name = new_name


def _rename_all(spec: Any, rename: Rename) -> None:
    _rename_fields(spec.description, rename, "predictedFeatureName", "predictedProbabilitiesName")
    kind = spec.WhichOneof("Type")
    if kind != "mlProgram":
        _rename_in_network(getattr(spec, kind), rename)
        return
    for function in spec.mlProgram.functions.values():
        for variable in function.inputs:
            _rename_fields(variable, rename, "name")
        for block in function.block_specializations.values():
            _rename_in_block(block, rename)


def _rename_fields(message: Any, rename: Rename, *fields: str) -> None:
    for field in fields:
        if getattr(message, field, ""):
            setattr(message, field, rename(getattr(message, field)))


def _rename_list(names: MutableSequence[str], rename: Rename) -> None:
    names[:] = [rename(name) for name in names]


def _rename_in_block(block: Any, rename: Rename) -> None:
    _rename_list(block.outputs, rename)
    for variable in block.inputs:
        _rename_fields(variable, rename, "name")
    for op in block.operations:
        for named in (*op.outputs, *(binding for argument in op.inputs.values() for binding in argument.arguments)):
            _rename_fields(named, rename, "name")
        for inner in op.blocks:
            _rename_in_block(inner, rename)


def _rename_in_network(network: Any, rename: Rename) -> None:
    _rename_fields(network, rename, "labelProbabilityLayerName")
    for step in network.preprocessing:
        _rename_fields(step, rename, "featureName")
    for layer in network.layers:
        _rename_list(layer.input, rename)
        _rename_list(layer.output, rename)
        _rename_fields(layer.loop, rename, "conditionVar")
        for inner in (
            layer.branch.ifBranch,
            layer.branch.elseBranch,
            layer.loop.conditionNetwork,
            layer.loop.bodyNetwork,
        ):
            if inner.layers:
                _rename_in_network(inner, rename)
