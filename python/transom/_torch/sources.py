"""Saves each kind of live PyTorch model as a file for the core."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from transom._arrays import Packed, pack
from transom._core import Error, leaf_names
from transom._inputs import RangeDim, StateType, TensorType
from transom._request import Request
from transom._source import Source
from transom._torch import capture, tracing
from transom._torch.needs import Needs
from transom._torch.nesting import Arguments, result_leaves
from transom._torch.observing import TooManyPathsError
from transom._torch.paths import Explorer, Exporter, FixedByOperatorError, Subject
from transom._torch.preserving import Snapshot, buffers_of, preserving
from transom._torch.quantized import with_exact_sums
from transom._torch.running import program_runner, runner, summary
from transom._torch.saving import save_paths, save_program, save_script
from transom._torch.scripts import absent_arguments, script_call, with_numbers_as_tensors

_TRAINING_NOTE = (
    "The model is in training mode, and is converted as it is: batch norms use each batch's own statistics, and "
    "dropout stays on. If that is by accident, call model.eval() first."
)
_ONE_SIDE_NOTE = (
    "The converted model fails for inputs that take the other side of the branch on values at {}, because a trace "
    "follows only the example. To convert both sides, write it with torch.cond or torch.where."
)


class _SqueezeError(Error):
    """The file would fail at a size of 1, although nobody gave that size a range."""


def torch_sources(model: Any, request: Request, examples: Any, folder: Path, failures: list[Error]) -> Iterator[Source]:
    if isinstance(model, torch.export.ExportedProgram):
        yield from _program_sources(model, request, examples, folder, failures)
    elif isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
        yield _script_source(model, request, examples, folder)
    elif isinstance(model, torch.nn.Module):
        yield from module_sources(model, request, examples, folder, failures)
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


def _program_sources(
    program: torch.export.ExportedProgram, request: Request, examples: Any, folder: Path, failures: list[Error]
) -> Iterator[Source]:
    path = save_program(program, folder)

    def source() -> Source:
        original = program_runner(program, _state_names(request), request.fixed)
        return Source(
            path, _samples(examples), original, dialect=f"TorchExport::{program.dialect}", pack_sample=_samples
        )

    yield source()
    # As in coremltools, the buffers that a program keeps between calls are its states, unless others are named.
    if not request.states and "keeps state between calls" in str(failures[-1]):
        failures.pop()
        written = program.run_decompositions({}).graph_signature.buffers_to_mutate.values()
        request.states = [StateType(TensorType(), name) for name in written]
        yield source()


def _script_source(model: Any, request: Request, examples: Any, folder: Path) -> Source:
    path = save_script(model, folder)
    fixed = list(request.fixed)
    keys = [entry.name or "" for entry in request.inputs]
    if examples is not None:
        examples = with_numbers_as_tensors(model, examples, fixed)
        request.fixed |= dict.fromkeys(absent_arguments(model, examples, fixed))
        places = pytree.tree_flatten_with_path(list(examples.values()) if isinstance(examples, Mapping) else examples)
        keys = [getattr(place[-1], "key", "") for place, leaf in places[0] if leaf is not None]
    call = script_call(model, keys.__getitem__, request.fixed)
    return Source(
        path,
        _samples(examples),
        runner(with_exact_sums(model, call), [], buffers_of(model), _state_names(request)),
        dialect="TorchScript",
        pack_sample=lambda sample: _samples(with_numbers_as_tensors(model, sample, fixed)),
    )


def _sample_like(example: Arguments, sample: Arguments) -> list[Packed]:
    tensors = dict(zip(sample.names, sample.tensors, strict=True))
    if tensors.keys() != set(example.names):
        raise Error(f"a sample has the inputs {sample.names}, and the example has {example.names}")
    if sample.constants != example.constants:
        raise Error(
            f"a sample passes {sample.constants}, and the example passes {example.constants}; what is not a tensor is "
            "fixed in the converted model, so pass a tensor for a value that varies"
        )
    return [pack("", tensors[name]) for name in example.names]


def module_sources(
    model: torch.nn.Module,
    request: Request,
    examples: Any,
    folder: Path,
    failures: list[Error],
    *,
    tries_empty: bool = True,
) -> Iterator[Source]:
    def example_call() -> Arguments:
        return Arguments(
            capture.invent_examples(model, request.inputs) if examples is None else examples, model.forward
        )

    if request.fixed:
        raise Error("to fix an argument of an nn.Module, pass it in example_inputs as a Python number, or as None")
    request.order_by(example_call().names)
    states, arguments = _state_names(request), example_call()
    buffers, kept = buffers_of(model), [model, *(x for x in arguments.leaves if not isinstance(x, torch.Tensor))]

    def fitted() -> tuple[torch.Tensor, ...]:
        return capture.fitted_examples(arguments.tensors, request.inputs)

    @contextlib.contextmanager
    def undisturbed() -> Iterator[None]:
        with preserving(buffers, kept), torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield

    def ranks_for(tensors: Sequence[torch.Tensor]) -> list[int] | None:
        with contextlib.suppress(Exception), undisturbed():
            return [result.dim() for _, result in result_leaves(arguments.call(model, tensors))]
        return None

    held_notes = [] if examples is None else _hold_squeezed_sizes(request, arguments.tensors, ranks_for)
    inputs = request.inputs
    try:
        with undisturbed():
            before = Snapshot(buffers, [model])
            with (needs := Needs()):
                paths = [path for path, _ in result_leaves(arguments.call(model, fitted()))]
            changed = [name for name in before.restore() if name not in {state.split(".")[-1] for state in states}]
    except Exception as error:
        raise Error(f"the model does not run on the example inputs: {summary(error)}") from error
    flat = capture.FlatModule(model, arguments, paths)
    if changed:
        with undisturbed():
            _expect_no_memory(flat, fitted(), kept[1:], states, changed)
    given_names = [entry.name or own for entry, own in zip(inputs, arguments.names, strict=False)]
    source = Source(
        folder,
        [] if examples is None else [pack("", tensor) for tensor in arguments.tensors],
        runner(with_exact_sums(model, flat), arguments.tensors, buffers, states, kept),
        buffer_prefix="model.",
        pack_sample=lambda sample: _sample_like(arguments, Arguments(sample, model.forward)),
        input_names=arguments.names,
        output_names=leaf_names(paths, [*given_names, *arguments.names[len(given_names) :]]),
    )

    @contextlib.contextmanager
    def capturable() -> Iterator[None]:
        with undisturbed(), needs.met(flat):
            yield

    own_states = [f"model.{name}" for name in states]
    subject = Subject(flat, fitted(), lambda xs: (tuple(xs), {}), capturable, own_states, needs.differentiates)
    exporter = Exporter(subject, capture.described_shapes(arguments.tensors, inputs), tries_empty=tries_empty)
    listed = request.options((), (), "")["enumerated_sizes"]
    is_training = any(module.training and ".quantized" not in type(module).__module__ for module in model.modules())
    # The lines at which an export found other paths. A trace would have only one.
    branching: list[str] = []

    def exported(*, may_trace: bool) -> Source:
        found = Explorer(exporter, listed, may_trace=may_trace).paths()
        branching.extend(found.size_branch_lines())
        if found.squeezes and not request.declares_ranges and all(size.upper_bound < 0 for size in exporter.sizes):
            raise _SqueezeError(
                f"the squeeze at {found.squeezes[0]} gives the result another rank where a flexible size is 1, which "
                "one file cannot; squeeze only fixed axes, as in squeeze(-1), or give that size a lower bound of 2"
            )
        if examples is None and found.first.program is not None:
            found.first.program._example_inputs = None  # They were invented, and verification invents better ones.
        notes = [*held_notes, *found.notes, *[_TRAINING_NOTE] * is_training]
        return replace(source, path=save_paths(found, folder), capture="export", notes=notes)

    def traced() -> Source:
        with capturable():
            script, lines = tracing.trace(flat, fitted(), branching)
            path = save_script(script, folder, is_checked=True)
        note = f"The model was traced, because it did not convert {' '.join(str(failures[-1]).split())[:600]}"
        notes = [_ONE_SIDE_NOTE.format(", ".join(lines)), note] if lines else [note]
        return replace(source, path=path, capture="trace", notes=[*held_notes, *notes])

    ways: list[tuple[str, Callable[[], Source]]] = [("export", lambda: exported(may_trace=True)), ("trace", traced)]
    for name, way in ways:
        try:
            saved = way()
        except Exception as error:
            kind = type(failures[-1]) if failures else Error
            failures.append(kind(f"by {name}: {error if isinstance(error, Error) else summary(error)}"))
            if isinstance(error, _SqueezeError) or needs.differentiates:
                return  # A trace would be no better.
            if isinstance(error, TooManyPathsError):
                branching.append(error.line)
            if isinstance(error, FixedByOperatorError):
                ways.append(("export", lambda: exported(may_trace=False)))
        else:
            yield saved


def _hold_squeezed_sizes(
    request: Request, examples: Sequence[torch.Tensor], ranks_for: Callable[[Sequence[torch.Tensor]], list[int] | None]
) -> list[str]:
    """Fixes each size that is 1 in the examples, if the results have other ranks where it is 2. Returns the notes."""
    shapes = capture.described_shapes(examples, request.inputs)
    pairs = [pair for shape, x in zip(shapes, examples, strict=True) for pair in zip(shape, x.shape, strict=True)]
    ones = {size.symbol for size, given in pairs if isinstance(size, RangeDim) and given == 1 and 1 in size}
    usual = ranks_for([x.clone() for x in examples]) if ones and not request.has_enumerated_shapes else None
    notes = []
    for symbol in sorted(map(str, ones)) if usual else ():
        doubled = [
            capture.resized(
                x,
                [
                    2 if getattr(size, "symbol", None) == symbol else given
                    for size, given in zip(shape, x.shape, strict=True)
                ],
            )
            for shape, x in zip(shapes, examples, strict=True)
        ]
        if ranks_for(doubled) not in (None, usual):
            request.hold(symbol, 1)
            notes.append(
                f"The size {symbol} is fixed at 1, as in the example: for other values the results have other ranks."
            )
    return notes


def _expect_no_memory(
    flat: capture.FlatModule,
    examples: Sequence[torch.Tensor],
    objects: Sequence[Any],
    states: Sequence[str],
    changed: Sequence[str],
) -> None:
    """No capture shows that a call reads what an earlier one left in a plain attribute, so two calls have to."""
    buffers = buffers_of(flat.model)

    def call(tensors: Sequence[torch.Tensor]) -> Any:
        kept = {name: buffers[name] for name in states if name in buffers}
        with preserving(kept, objects), torch.random.fork_rng(devices=[]):
            return [result.clone() for result in flat(*(tensor.clone() for tensor in tensors))]

    others = [tensor * 0.75 if tensor.is_floating_point() else tensor for tensor in examples]
    try:
        with preserving(buffers, [flat.model]):
            alone = call(others)
    except Exception:
        return  # The model takes only some values, and these are not among them.
    try:
        call(examples)
        torch.testing.assert_close(call(others), alone, equal_nan=True)
    except Exception:
        raise Error(
            f"the model keeps state between calls, in {', '.join(dict.fromkeys(changed))}; make each such buffer a "
            "state with states=, or pass it in and return it"
        ) from None
