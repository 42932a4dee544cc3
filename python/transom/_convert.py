"""`convert`, with coremltools' argument names."""

from __future__ import annotations

import copy
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transom import _core
from transom._arrays import Packed, pack
from transom._core import Error
from transom._inputs import TensorType, to_requests
from transom._model import Model
from transom._options import precision, target
from transom._report import parse_report

_SUFFIXES = {"mlprogram": ".mlpackage", "neuralnetwork": ".mlmodel", "onnx": ".onnx"}


def convert(
    model: Any,
    source: str = "auto",
    inputs: Sequence[TensorType] | None = None,
    *,
    minimum_deployment_target: target | None = None,
    convert_to: str | None = None,
    compute_precision: precision | None = None,
    example_inputs: Any = None,
    verify: bool = True,
    opset: int | None = None,
) -> Model:
    """Converts a model, reads the result back, and checks it against the source by running both.

    Args:
        model: An `ExportedProgram`, or the path of a .pt2, ONNX or Core ML model.
        source: "auto" or "pytorch". The format is always told from the content.
        inputs: Renames and reshapes the model's inputs, by position.
        minimum_deployment_target: For Core ML. By default, the oldest that can hold the model.
        convert_to: "mlprogram", "neuralnetwork" or "onnx". By default the first, unless the target is before iOS 15.
        compute_precision: By default float16 for Core ML, and the model's own types for ONNX.
        example_inputs: Arrays or tensors to verify with: a tuple by position, or a dict by name.
        verify: Whether to run the written file.
        opset: For ONNX; 18 by default.

    Raises:
        VerificationError: The written file does not compute what the source does.
        Error: The model or an argument is refused.
    """
    if source not in ("auto", "pytorch"):
        raise Error(f"source must be 'auto' or 'pytorch', not {source!r}")
    half, ios = _is_half(compute_precision), _ios_version(minimum_deployment_target)
    suffix = _SUFFIXES.get(convert_to or ("neuralnetwork" if ios in (13, 14) else "mlprogram"))
    if suffix is None:
        raise Error(f"convert_to must be one of {list(_SUFFIXES)}, not {convert_to!r}")
    if opset is not None and not (isinstance(opset, int) and 0 < opset < 1000):
        raise Error(f"opset must be a version number, not {opset!r}")
    input_requests, size_requests = to_requests([] if inputs is None else inputs)
    samples = _samples(example_inputs)

    folder = _ScratchFolder()
    written = folder.path / f"model{suffix}"
    with tempfile.TemporaryDirectory(prefix="transom-") as export_folder:
        path = _source_file(model, Path(export_folder))
        try:
            report = _core.convert(
                path, written, input_requests, size_requests, half, ios, opset, bool(verify), samples
            )
        except Error as error:
            raise type(error)(str(error).removeprefix(f"{Path(export_folder, path.name)}: ")) from None
    return _ConvertedModel(folder, written, report)


class _ScratchFolder:
    """Is removed with this object, but not by a forked child: its parent may still need it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="transom-"))
        weakref.finalize(self, self._remove, self.path, os.getpid())

    @staticmethod
    def _remove(path: Path, owner: int) -> None:
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)


class _ConvertedModel(Model):
    """Keeps the written file, of which `save` makes a copy."""

    def __init__(self, folder: _ScratchFolder, path: Path, report: tuple[str, str]) -> None:
        super().__init__(_core.load(path), parse_report(*report))
        self._folder = folder


def _is_half(value: Any) -> bool | None:
    try:
        return None if value is None else precision(getattr(value, "value", value)) is precision.FLOAT16
    except ValueError:
        raise Error(f"compute_precision must be precision.FLOAT16 or FLOAT32, not {value!r}") from None


def _ios_version(value: Any) -> int | None:
    try:
        return None if value is None else int(target(value).name.removeprefix("iOS"))
    except ValueError:
        raise Error(f"minimum_deployment_target must be target.iOS13 or later, not {value!r}") from None


def _samples(examples: Any) -> list[Packed]:
    if examples is None:
        return []
    if isinstance(examples, Mapping):
        return [pack(str(name), value) for name, value in examples.items()]
    return [pack("", value) for value in (examples if isinstance(examples, (tuple, list)) else [examples])]


def _source_file(model: Any, folder: Path) -> Path:
    if isinstance(model, (str, os.PathLike)):
        return Path(model)
    # Whoever has a PyTorch object has imported PyTorch.
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.export.ExportedProgram):
        raise Error(
            f"cannot convert a {type(model).__name__}: pass a path, or the ExportedProgram "
            "that torch.export.export(model, example_inputs) returns"
        )
    path = folder / "model.pt2"
    # The nesting of arguments and results is not needed, and PyTorch cannot save it for many container types.
    flat = copy.copy(model)
    flat._module_call_graph = []
    try:
        torch.export.save(flat, path)
    except Exception as error:
        raise Error(f"PyTorch cannot serialize this program: {error}") from error
    return path
