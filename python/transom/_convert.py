"""`convert`, with coremltools' argument names."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from transom import _core
from transom._arrays import pack
from transom._core import Error
from transom._inputs import TensorType, to_output_requests, to_requests
from transom._model import Model
from transom._options import precision, target
from transom._report import Report, parse_report
from transom._source import Source

_SUFFIXES = {"mlprogram": ".mlpackage", "neuralnetwork": ".mlmodel", "onnx": ".onnx"}


def convert(
    model: Any,
    source: str = "auto",
    inputs: Sequence[TensorType] | None = None,
    outputs: Sequence[TensorType] | None = None,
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
        model: An `nn.Module`, `ExportedProgram`, `ScriptModule` or `ScriptFunction`, or the path of a model.
        source: "auto" or "pytorch". The format is always told from the content.
        inputs: Renames and reshapes the model's inputs, by position.
        outputs: Renames and retypes its outputs, by position.
        minimum_deployment_target: For Core ML. By default, the oldest that can hold the model.
        convert_to: "mlprogram", "neuralnetwork" or "onnx". By default the first, unless the target is before iOS 15.
        compute_precision: By default float16 for Core ML, and the model's own types for ONNX.
        example_inputs: What to capture a module with, and to verify with: a tuple by position, or a dict by name.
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
    inputs = [] if inputs is None else inputs
    input_requests, size_requests = to_requests(inputs)
    output_requests = to_output_requests([] if outputs is None else outputs)
    folder = _ScratchFolder()
    written = folder.path / f"model{suffix}"

    def convert_source(saved: Source) -> Report:
        report = _core.convert(
            saved.path,
            written,
            saved.named_inputs(input_requests),
            size_requests,
            saved.named_outputs(output_requests),
            half,
            ios,
            opset,
            bool(verify),
            saved.samples if verify or saved.capture is None else [],
            saved.original,
            saved.capture is not None,
        )
        return parse_report(*report, saved.capture, saved.notes)

    failures: list[Error] = []
    with tempfile.TemporaryDirectory(prefix="transom-") as scratch:
        for saved in _sources(model, inputs, example_inputs, Path(scratch), failures):
            try:
                return _ConvertedModel(folder, written, convert_source(saved))
            except Error as error:
                message = str(error) if saved.original is None else str(error).removeprefix(f"{saved.path}: ")
                failures.append(type(error)(f"by {saved.capture}: {message}" if saved.capture else message))
    raise type(failures[-1])("\n".join(map(str, failures)))


def _sources(
    model: Any, inputs: Sequence[TensorType], examples: Any, folder: Path, failures: list[Error]
) -> Iterator[Source]:
    """The ways to have the model as a file, best first. A way that fails is added to `failures`."""
    if isinstance(model, (str, os.PathLike)):
        if isinstance(examples, Mapping):
            samples = [pack(str(name), value) for name, value in examples.items()]
        else:
            values = () if examples is None else examples if isinstance(examples, (tuple, list)) else [examples]
            samples = [pack("", value) for value in values]
        return iter([Source(Path(model), samples)])
    # Whoever has a PyTorch object has imported PyTorch.
    if "torch" not in sys.modules:
        raise Error(f"cannot convert a {type(model).__name__}: pass a PyTorch model or a path")
    from transom._torch.sources import torch_sources

    return torch_sources(model, inputs, examples, folder, failures)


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

    def __init__(self, folder: _ScratchFolder, path: Path, report: Report) -> None:
        super().__init__(_core.load(path), report)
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
