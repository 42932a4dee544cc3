"""`export`, with the arguments of `torch.onnx.export`."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from transom._convert import convert
from transom._core import Error
from transom._inputs import TensorType
from transom._model import Model

__all__ = ["export"]

# These choose how PyTorch's exporter works, and not what the file computes.
_EXPORTER_SETTINGS = ("dynamo", "optimize", "do_constant_folding", "external_data", "fallback", "artifacts_dir")
# These are only taken at PyTorch's defaults: as true, or as false, None or empty.
_ON = ("export_params", "onnx_shape_inference", "autograd_inlining")
_OFF = """keep_initializers_as_inputs custom_opsets custom_translation_table export_modules_as_functions report profile
    dump_exported_program""".split()  # noqa: SIM905


def export(
    model: Any,
    args: Any = (),
    f: str | os.PathLike[str] | IO[bytes] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    dynamic_shapes: Any = None,
    training: Any = None,
    verify: bool = True,
    verbose: bool | None = None,
    **settings: Any,
) -> Model:
    """Converts a PyTorch model to ONNX, and checks the file against PyTorch at several sizes.

    Args:
        model: An `nn.Module`, `ExportedProgram`, `ScriptModule` or `ScriptFunction`.
        args: The example's positional arguments. A dict at their end holds keyword arguments.
        f: A path or a binary file. Without one, the result is only returned.
        kwargs: The example's keyword arguments.
        input_names: For the tensors among the arguments, in order. Any further ones, meant for weights, are dropped.
        output_names: For the tensors in the result, in order.
        opset_version: 11 to 26; 18 by default.
        dynamic_axes: The flexible axes of inputs, by name. Those of outputs follow from them.
        dynamic_shapes: The same in the form of `torch.export.export`, where a name can stand for a `Dim`.
        training: A `torch.onnx.TrainingMode`, or a bool. By default, eval mode. The model is left as it was.
        verify: Whether to run the written file.
        verbose: Prints the report.

    Raises:
        VerificationError: The written file does not compute what the model does.
        Error: The model or an argument is refused.
    """
    from transom._torch.onnx_arguments import Example, in_mode

    for name, value in settings.items():
        is_usual = name in (_ON if value else _OFF) or (name == "operator_export_type" and _is_plain_onnx(value))
        if name not in _EXPORTER_SETTINGS and not is_usual:
            raise Error(f"{name}={value!r} is not supported")
    example = Example(model, args, kwargs)

    def convert_with(inputs: Sequence[TensorType]) -> Model:
        return convert(
            model,
            inputs=inputs,
            outputs=[TensorType(name) for name in output_names or ()],
            convert_to="onnx",
            example_inputs=example.arguments or None,
            verify=verify,
            opset=opset_version,
        )

    with in_mode(model, training):
        inputs = example.describe(input_names or (), output_names or (), dynamic_axes, dynamic_shapes)
        converted = None
        # These axes have no stated bounds, and a generation starts with an empty past.
        if widened := example.with_empty_sizes(inputs):
            with contextlib.suppress(Error):
                converted = convert_with(widened)
        converted = converted or convert_with(inputs)
    if verbose:
        print(converted.report)
    if f is not None:
        _save(converted, f)
    return converted


def _is_plain_onnx(export_type: Any) -> bool:
    """The other types only say what becomes of an op that ONNX lacks, which is an error here."""
    return export_type is None or getattr(export_type, "name", "") in ("ONNX", "ONNX_FALLTHROUGH", "ONNX_ATEN_FALLBACK")


def _save(model: Model, f: str | os.PathLike[str] | IO[bytes]) -> None:
    if isinstance(f, (str, os.PathLike)) and Path(f).suffix == ".onnx":
        return model.save(f)
    # Beside a regular file, so that a rename can replace it in one step.
    place = Path(f) if isinstance(f, (str, os.PathLike)) and Path(f).is_file() else None
    with tempfile.TemporaryDirectory(prefix=".transom-", dir=place and place.parent) as folder:
        model.save(path := Path(folder, "model.onnx"))
        if len(list(Path(folder).iterdir())) > 1:
            raise Error("the weights need a second file, so f must be a path that ends in .onnx")
        if place is not None:
            with path.open("rb") as written:
                os.fsync(written.fileno())
            path.replace(place)
        else:
            write = Path(f).write_bytes if isinstance(f, (str, os.PathLike)) else f.write
            write(path.read_bytes())
