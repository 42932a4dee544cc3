"""Saves each kind of live PyTorch model for a training session."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from transom._core import Error
from transom._request import Request
from transom._torch import capture
from transom._torch.nesting import Arguments
from transom._torch.running import buffers_of, preserving, summary
from transom._torch.sources import save_program, save_script


def saved_for_training(model: Any, request: Request, examples: Any, folder: Path) -> tuple[Path, Path | None]:
    """The model as it is, and for a module also in evaluation, where its code may do anything else."""
    if isinstance(model, torch.export.ExportedProgram):
        return save_program(model, folder), None
    if isinstance(model, torch.jit.ScriptModule):
        return save_script(model, folder), None
    if not isinstance(model, torch.nn.Module):
        raise Error(f"cannot train a {type(model).__name__}: pass a PyTorch model, ONNX as bytes, or a path")
    trained = save_program(_export(model, request, examples), folder)
    if not any(module.training for module in model.modules()):
        return trained, trained
    (folder / "evaluation").mkdir()
    with _evaluating(model):
        return trained, save_program(_export(model, request, examples), folder / "evaluation")


@contextlib.contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def _export(model: torch.nn.Module, request: Request, examples: Any) -> torch.export.ExportedProgram:
    """Unless its shape is given, an input's first axis is flexible where the model allows."""
    inputs = request.inputs
    arguments = Arguments(capture.invent_examples(model, inputs) if examples is None else examples, model.forward)
    tensors = capture.fitted_examples(arguments.tensors, inputs)
    shapes = capture.flexible_sizes(tensors, inputs)
    for position, tensor in enumerate(tensors):
        if tensor.dim() > 0 and (position >= len(inputs) or inputs[position].shape is None):
            shapes[tensor] = {0: torch.export.Dim.AUTO}
    args, kwargs = arguments.call(lambda *args, **kwargs: (args, kwargs), tensors)
    try:
        # A failed export prints the part of the graph that it had.
        with preserving(buffers_of(model)), contextlib.redirect_stderr(io.StringIO()), torch.enable_grad():
            return torch.export.export(model, args, kwargs, dynamic_shapes=shapes)
    except Exception as error:
        raise Error(f"PyTorch cannot export the model; script or trace it instead: {summary(error)}") from error
