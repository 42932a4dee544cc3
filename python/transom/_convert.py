"""`convert`, with coremltools' argument names."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from transom import _core
from transom._arrays import listed_samples, pack_samples
from transom._core import Error, VerificationError
from transom._inputs import ClassifierConfig, DetectorConfig, InputType, StateType
from transom._mil.program import Program
from transom._mil.registry import TORCH_OPS
from transom._model import Model
from transom._module import Convertible, Function, encode_request, write_module
from transom._options import ComputeUnit, precision, target
from transom._progress import ProgressLine
from transom._report import warn_of_notes
from transom._request import Request
from transom._settings import Settings, checked_settings
from transom._source import Source
from transom._training import TrainingSession
from transom._tuning import PassPipeline
from transom.transform import FP16ComputePrecision

_SOURCE_DIALECT = "com.github.apple.coremltools.source_dialect"


def convert(
    model: Any,
    source: str = "auto",
    inputs: Sequence[InputType] | None = None,
    outputs: Sequence[InputType | str] | None = None,
    classifier_config: ClassifierConfig | None = None,
    minimum_deployment_target: target | None = None,
    convert_to: str | None = None,
    compute_precision: precision | FP16ComputePrecision | None = None,
    skip_model_load: bool = False,
    compute_units: ComputeUnit = ComputeUnit.ALL,
    package_dir: str | os.PathLike[str] | None = None,
    debug: bool = False,
    pass_pipeline: PassPipeline | None = None,
    states: Sequence[StateType] | None = None,
    *,
    example_inputs: Any = None,
    verify: bool = True,
    opset: int | None = None,
    report: str | os.PathLike[str] | None = None,
    samples: Iterable[Any] | None = None,
    tolerance: float | None = None,
    keep_fp32: str | Sequence[str] = (),
    print_after: str | Sequence[str] = (),
    function_name: str | None = None,
    metadata: Mapping[str, str] | None = None,
    optimize_for: str | None = None,
    weight_bits: int | None = None,
    activation_bits: int | None = None,
    max_error: float | None = None,
    palettes: bool = False,
    fixed_inputs: Mapping[str, float | None] | None = None,
    noise_as_input: bool = False,
    detector_config: DetectorConfig | None = None,
) -> Model:
    """Converts a model, reads the result back, and checks it against the source by running both.

    Args:
        model: An `nn.Module`, `ExportedProgram`, `ScriptModule`, `ScriptFunction`, `mb.program` or
            `TrainingSession`, or a model's path.
        source: "auto", "pytorch" or "milinternal". The format is always told from the content.
        inputs: Renames and reshapes the model's inputs, or makes them images. One with the name of an input
            describes that input, and the others go by position.
        outputs: Renames and retypes its outputs, by position, or makes them images.
        classifier_config: Makes a Core ML model return a label and a dictionary of scores.
        minimum_deployment_target: For Core ML. By default, the oldest that can hold the model.
        convert_to: "mlprogram", "neuralnetwork", "coreai" or "onnx". By default the first, unless the target is before
            iOS 15.
        compute_precision: By default float16 for Apple's formats, and the model's own types for ONNX.
        skip_model_load: Makes no difference: the model is never loaded into Core ML, and can always predict.
        compute_units: Kept as the model's `compute_unit`. `CPU_AND_NE` implies `optimize_for="neural_engine"`.
        package_dir: Where to save the result.
        debug: Makes no difference: an error always lists all unsupported ops.
        pass_pipeline: Makes no difference: it chooses among coremltools' passes.
        states: The buffers that the model is to keep between predictions.
        example_inputs: What to capture a module with, and to verify with: a tuple by position, or a dict by name.
        verify: Whether to run the written file, and to find the ops that are unsafe in float16.
        opset: For ONNX; 18 by default.
        report: Where to write the report as a web page.
        samples: Further inputs to verify with. Each is what `example_inputs` takes.
        tolerance: The limit on the file's relative error. By default 0.001, or 0.03 in float16.
        keep_fp32: What to leave out of float16: paths of modules, names of ops, or types of ops in ML Program.
        print_after: The passes after which to print the graph to standard error, or "all".
        function_name: Of a file with several functions, the one to convert.
        metadata: Entries to store in the file.
        optimize_for: "neural_engine" or "gpu" chooses the forms that suit that unit.
        weight_bits, activation_bits, max_error, palettes: Compress the verified model as `compress` does, with
            `samples` for calibration.
        fixed_inputs: Inputs that are to be part of the model, with a number or None for each name. `inputs` and the
            examples leave them out.
        noise_as_input: Makes an input of each random draw: "noise", "noise_1" and so on.
        detector_config: Makes a Core ML model an object detector, with non-maximum suppression.

    Warns:
        ConversionWarning: For each note in the report.

    Raises:
        VerificationError: The written file does not compute what the source does.
        Error: The model or an argument is refused.
    """
    if source not in ("auto", "milinternal" if isinstance(model, Program) else "pytorch"):
        raise Error(f"source must be 'auto', 'pytorch', or for an mb.program 'milinternal', not {source!r}")
    settings = checked_settings(
        minimum_deployment_target=minimum_deployment_target,
        convert_to=convert_to,
        compute_precision=compute_precision,
        compute_units=compute_units,
        pass_pipeline=pass_pipeline,
        verify=verify,
        opset=opset,
        report=report,
        tolerance=tolerance,
        keep_fp32=keep_fp32,
        print_after=print_after,
        function_name=function_name,
        optimize_for=optimize_for,
        weight_bits=weight_bits,
        activation_bits=activation_bits,
        max_error=max_error,
        palettes=palettes,
    )
    check_metadata({} if metadata is None else metadata)
    more_samples = listed_samples(samples)
    if example_inputs is None and more_samples:
        example_inputs = more_samples.pop(0)
    request = Request(inputs, outputs, classifier_config, states, detector_config, fixed_inputs, noise_as_input)
    request.declares_ranges = settings.suffix != ".onnx"

    def write(saved: Source, opened: Convertible, chosen: Settings, progress: ProgressLine, *more: Any) -> Model:
        first = saved.samples if verify or saved.capture is None or chosen.options["compression"] else []
        others = [saved.pack_sample(sample) for sample in more]
        function = Function(opened, encode_request(request, saved, chosen.options), first, others, saved.original)
        is_coreml = chosen.suffix in (".mlpackage", ".mlmodel")
        origin = {_SOURCE_DIALECT: saved.dialect} if saved.dialect and is_coreml else {}
        return write_module([function], [saved], chosen, progress, {**origin, **(metadata or {})})

    failures: list[Error] = []
    cause: BaseException | None = None
    with tempfile.TemporaryDirectory(prefix="transom-") as scratch, ProgressLine() as progress:
        progress.show("Capturing the model")
        for saved in _sources(model, request, example_inputs, Path(scratch), failures):
            try:
                opened = saved.built or _core.open_source(saved.path)
                converted = write(saved, opened, settings, progress, *more_samples)
                break
            except Error as error:
                message = str(error) if saved.original is None else str(error).removeprefix(f"{saved.path}: ")
                failures.append(type(error)(f"by {saved.capture}: {message}" if saved.capture else message))
                cause = error.__cause__  # Set for a mistake in a custom op, whose traceback shows where it is.
                if isinstance(error, VerificationError) and saved.original is not None and TORCH_OPS:
                    failures[-1] = VerificationError(
                        f"{failures[-1]}\nCheck your definitions too: {', '.join(TORCH_OPS)}."
                    )
        else:
            raise combined_failures(failures) from cause
    if settings.is_half_by_default and not settings.options["compression"]:
        # The live model and its examples may have changed by then, so only what was captured is used.
        copies = [(name, dtype, shape, data.copy()) for name, dtype, shape, data in saved.samples]
        captured = replace(saved, samples=copies, original=None, pack_sample=pack_samples)
        exact: dict[str, Any] = settings.options | {
            "half": False,
            "unit": None,
            "keep_fp32": [],
            "print_after": [],
            "tolerance": None,
            "report_page": "",
        }

        def in_full_precision() -> Model:
            if isinstance(opened, _core.TrainingSession):
                raise Error("this model is in float16; convert the session again, with convert_to= for that format")
            with ProgressLine() as line:
                return write(captured, opened, replace(settings, options=exact), line)

        converted._in_full_precision = in_full_precision
    if package_dir is not None:
        converted.save(package_dir)
    assert converted.report is not None
    warn_of_notes(converted.report)
    return converted


def check_metadata(metadata: Any) -> None:
    if not isinstance(metadata, Mapping) or not all(
        isinstance(text, str) for entry in metadata.items() for text in entry
    ):
        raise Error("metadata must be a dict of strings")
    if any(key.startswith("transom.sizes") for key in metadata):
        raise Error("metadata cannot set transom.sizes, which is written from the inputs' shapes")


def combined_failures(failures: Sequence[Error]) -> Error:
    """Says why each way failed, unless they all stopped at unsupported ops, which the first then lists."""
    if all("ops are not supported" in str(failure) for failure in failures):
        return failures[0]
    return type(failures[-1])("\n".join(map(str, failures)))


def _sources(model: Any, request: Request, examples: Any, folder: Path, failures: list[Error]) -> Iterator[Source]:
    """The ways to have the model as a file, best first. A way that fails is added to `failures`."""
    if isinstance(model, (str, os.PathLike)):
        return iter([Source(Path(model), pack_samples(examples))])
    if isinstance(model, Program):
        return iter([Source(Path("mb.program"), pack_samples(examples), built=model._built)])
    if isinstance(model, TrainingSession):
        return iter([Source(Path("the trained model"), pack_samples(examples), built=model._core)])
    # Whoever has a PyTorch object has imported PyTorch.
    if "torch" not in sys.modules:
        raise Error(f"cannot convert a {type(model).__name__}: pass a PyTorch model or a path")
    from transom._torch.sources import torch_sources

    return torch_sources(model, request, examples, folder, failures)
