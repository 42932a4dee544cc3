"""Saves each kind of live PyTorch model for a training session."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from transom._core import Error
from transom._inputs import RangeDim
from transom._request import Request
from transom._torch import capture
from transom._torch.custom_gradients import expect_true_gradients
from transom._torch.nesting import Arguments
from transom._torch.paths import Explorer, Exporter, Paths, Shapes, Subject
from transom._torch.preserving import buffers_of, preserving
from transom._torch.running import summary
from transom._torch.saving import save_paths, save_program, save_script


def saved_for_training(model: Any, request: Request, examples: Any, folder: Path) -> tuple[Path, Path | None]:
    """The model as it is, and for a module also in evaluation, where its code may do anything else."""
    if isinstance(model, torch.export.ExportedProgram):
        return save_program(model, folder), None
    if isinstance(model, torch.jit.ScriptModule):
        return save_script(model, folder), None
    if not isinstance(model, torch.nn.Module):
        raise Error(f"cannot train a {type(model).__name__}: pass a PyTorch model, ONNX as bytes, or a path")
    trained = save_paths(_export(model, request, examples), folder)
    if not any(module.training for module in model.modules()):
        return trained, trained
    (folder / "evaluation").mkdir()
    with _evaluating(model):
        return trained, save_paths(_export(model, request, examples), folder / "evaluation")


@contextlib.contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes:
            module.training = mode


class _WithFlatInputs(torch.nn.Module):
    """Takes the tensors of objects that an export cannot. It shares the model's members, and so their names."""

    def __init__(self, model: torch.nn.Module, arguments: Arguments) -> None:
        super().__init__()
        for members in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
            vars(self)[members] = vars(model)[members]

        def forward(*tensors: torch.Tensor) -> Any:
            return arguments.call(model, tensors)

        # The inputs are named after the parameters.
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in arguments.names]
        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        self.forward = forward


def _export(model: torch.nn.Module, request: Request, examples: Any) -> Paths:
    """Unless its shape is given, an input's first axis is flexible where the model allows."""
    inputs = request.inputs
    arguments = Arguments(capture.invent_examples(model, inputs) if examples is None else examples, model.forward)
    tensors = capture.fitted_examples(arguments.tensors, inputs)
    shapes = capture.described_shapes(tensors, inputs)
    batched = [
        position
        for position, tensor in enumerate(tensors)
        if tensor.dim() > 0 and len(tensor) > 1 and (position >= len(inputs) or inputs[position].shape is None)
    ]
    for position in batched:
        shapes[position][0] = RangeDim(1, -1, len(tensors[position]), f"{arguments.names[position]}_dim0")

    @contextlib.contextmanager
    def undisturbed() -> Iterator[None]:
        objects = (leaf for leaf in arguments.leaves if not isinstance(leaf, torch.Tensor))
        with preserving(buffers_of(model), [model, *objects]), torch.enable_grad():
            yield

    subject = Subject(model, tensors, arguments.nest, undisturbed)
    if arguments.has_objects:
        subject = Subject(_WithFlatInputs(model, arguments), tensors, lambda xs: (tuple(xs), {}), undisturbed)
    try:
        exporter = Exporter(subject, shapes)
        if (allowed := _as_exported(exporter, batched)) != shapes:
            exporter = Exporter(subject, allowed)
        paths = Explorer(exporter).paths()
        with undisturbed():
            expect_true_gradients(lambda: arguments.call(model, (tensor.clone() for tensor in tensors)))
    except Error:
        raise
    except Exception as error:
        raise Error(f"PyTorch cannot export the model; script or trace it instead: {summary(error)}") from error
    for note in paths.notes:
        warnings.warn(note, stacklevel=5)
    return paths


def _as_exported(exporter: Exporter, batched: list[int]) -> Shapes:
    """The shapes, with those first axes fixed that the model fixes, and those made one that it ties together."""
    program, shapes = exporter.first().program, [list(shape) for shape in exporter.shapes]
    assert program is not None
    values = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    exported = [value.shape for value in values if isinstance(value, torch.Tensor)][-len(shapes) :]
    first_with: dict[str, int | RangeDim] = {}
    for position in batched:
        size = str(exported[position][0])
        shapes[position][0] = int(size) if size.isdigit() else first_with.setdefault(size, shapes[position][0])
    return shapes
