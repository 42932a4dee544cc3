"""Saves each kind of live PyTorch model as a file for the core."""

from __future__ import annotations

import contextlib
import copy
import io
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from transom._arrays import Packed, pack
from transom._core import Error, leaf_names
from transom._request import Request
from transom._source import Source
from transom._torch import capture
from transom._torch.nesting import Arguments, result_leaves
from transom._torch.running import buffers_of, preserving, program_runner, runner, script_call, summary

_TRAINING_NOTE = (
    "The model is in training mode, and is converted as it is: batch norms use each batch's own statistics, and random "
    "dropout is refused. If that is by accident, call model.eval() first."
)


def torch_sources(model: Any, request: Request, examples: Any, folder: Path, failures: list[Error]) -> Iterator[Source]:
    if isinstance(model, torch.export.ExportedProgram):
        yield Source(save_program(model, folder), _samples(examples), program_runner(model, _state_names(request)))
    elif isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
        yield _script_source(model, request, examples, folder)
    elif isinstance(model, torch.nn.Module):
        yield from _module_sources(model, request, examples, folder, failures)
    else:
        raise Error(
            f"cannot convert a {type(model).__name__}: pass an nn.Module, an ExportedProgram, TorchScript or a path"
        )


def _state_names(request: Request) -> list[str]:
    return [state.name for state in request.states]


def _samples(examples: Any) -> list[Packed]:
    if examples is None:
        return []
    arguments = Arguments(examples)
    names = arguments.names if arguments.by_keyword else [""] * len(arguments.tensors)
    return [pack(name, tensor) for name, tensor in zip(names, arguments.tensors, strict=True)]


def save_program(program: torch.export.ExportedProgram, folder: Path) -> Path:
    path = folder / "model.pt2"
    try:
        torch.export.save(program, path)
    except Exception:
        # PyTorch cannot save the nesting of many container types, and only the names of the outputs depend on it.
        flat = copy.copy(program)
        flat._module_call_graph = []
        flat._example_inputs = None
        try:
            torch.export.save(flat, path)
        except Exception as error:
            raise Error(f"PyTorch cannot serialize this program: {summary(error)}") from error
    return path


def save_script(model: Any, folder: Path) -> Path:
    path = folder / "model.pt"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.jit.save(model, str(path))
    except Exception as error:
        raise Error(f"PyTorch cannot serialize this model: {summary(error)}") from error
    return path


def _script_source(model: Any, request: Request, examples: Any, folder: Path) -> Source:
    path = save_script(model, folder)
    buffers, states = buffers_of(model), _state_names(request)
    if examples is None:
        return Source(path, [], runner(lambda *tensors: script_call(model)(*tensors), [], buffers, states))
    arguments = Arguments(examples)
    function = script_call(model) if arguments.is_flat else lambda *tensors: arguments.call(model, tensors)
    return Source(path, _samples(examples), runner(function, arguments.tensors, buffers, states))


def _module_sources(
    model: torch.nn.Module, request: Request, examples: Any, folder: Path, failures: list[Error]
) -> Iterator[Source]:
    inputs = request.inputs
    arguments = Arguments(capture.invent_examples(model, inputs) if examples is None else examples, model.forward)
    buffers = buffers_of(model)

    def fitted() -> tuple[torch.Tensor, ...]:
        return capture.fitted_examples(arguments.tensors, inputs)

    try:
        with preserving(buffers), torch.no_grad():
            paths = [path for path, _ in result_leaves(arguments.call(model, fitted()))]
    except Exception as error:
        raise Error(f"the model does not run on the example inputs: {summary(error)}") from error
    flat = capture.FlatModule(model, arguments, paths)
    given_names = [entry.name or own for entry, own in zip(inputs, arguments.names, strict=False)]
    source = Source(
        folder,
        [] if examples is None else [pack("", tensor) for tensor in arguments.tensors],
        runner(flat, arguments.tensors, buffers, _state_names(request)),
        buffer_prefix="model.",
        input_names=arguments.names,
        output_names=leaf_names(paths, [*given_names, *arguments.names[len(given_names) :]]),
    )

    try:
        # A failed export prints the part of the graph that it had.
        with preserving(buffers), contextlib.redirect_stderr(io.StringIO()):
            path = save_program(capture.export(flat, fitted(), inputs), folder)
    except Exception as error:
        failures.append(Error(f"by export: {summary(error)}"))
    else:
        is_training = any(module.training for module in model.modules())
        yield replace(source, path=path, capture="export", notes=[_TRAINING_NOTE] if is_training else [])

    note = f"The model was traced, because it did not convert {' '.join(str(failures[-1]).split())[:600]}"
    try:
        with preserving(buffers):
            path = save_script(capture.trace(flat, fitted()), folder)
    except Exception as error:
        failures.append(type(failures[-1])(f"by trace: {summary(error)}"))
    else:
        yield replace(source, path=path, capture="trace", notes=[note])
