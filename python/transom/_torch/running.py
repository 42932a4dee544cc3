"""Runs a live model for verification, and leaves it as it was."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from transom._arrays import Packed, Unpacked, pack, unpack
from transom._torch.nesting import result_leaves


@contextlib.contextmanager
def preserving(buffers: Iterable[torch.Tensor]) -> Iterator[None]:
    """Undoes what a call does to a model's buffers, such as the running statistics in training mode."""
    saved = [(buffer, buffer.detach().clone()) for buffer in buffers]
    try:
        yield
    finally:
        with torch.no_grad():
            for buffer, contents in saved:
                # Batch norm updates its statistics without counting a write, so the contents have to be compared.
                if buffer.shape != contents.shape or not torch.equal(buffer.nan_to_num(), contents.nan_to_num()):
                    buffer.set_(contents)  # type: ignore[call-overload]


def summary(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # An error from TorchScript starts with a traceback.
    line = lines[-1] if "TorchScript" in str(error) else " ".join(lines[:2])
    return f"{type(error).__name__}: {line[:400]}"


def runner(
    function: Callable[..., Any], like: Sequence[torch.Tensor], buffers: Sequence[torch.Tensor]
) -> Callable[[list[Unpacked]], list[Packed] | str]:
    """`function` takes flat tensors. They are given the dtypes and devices of `like`, as far as that goes."""

    def run(arrays: list[Unpacked]) -> list[Packed] | str:
        tensors = [torch.from_numpy(unpack(*array[1:]).copy()) for array in arrays]
        tensors[: len(like)] = [
            tensor.to(model.device, model.dtype) for tensor, model in zip(tensors, like, strict=False)
        ]
        try:
            with preserving(buffers), torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
                return [pack("", tensor.clone()) for _, tensor in result_leaves(function(*tensors))]
        except Exception as error:
            return summary(error)

    return run


def program_runner(program: torch.export.ExportedProgram) -> Callable[[list[Unpacked]], list[Packed] | str]:
    """Calls the graph itself, which spares building a module around it."""
    signature = program.graph_signature
    stored = {**program.state_dict, **program.constants}
    values = [node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"]
    slots = list(zip(signature.input_specs, values, strict=True))

    def is_input(spec: Any, value: Any) -> bool:
        return spec.kind == InputKind.USER_INPUT and isinstance(value, torch.Tensor)

    def call(*tensors: torch.Tensor) -> list[Any]:
        fresh = iter(tensors)
        arguments = [
            next(fresh) if is_input(spec, value) else stored[spec.target] if spec.target else value
            for spec, value in slots
        ]
        results = zip(signature.output_specs, program.graph_module(*arguments), strict=True)
        return [result for spec, result in results if spec.kind == OutputKind.USER_OUTPUT]

    changeable = (
        stored[spec.target or ""] for spec, _ in slots if spec.kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
    )
    buffers = [tensor for tensor in changeable if isinstance(tensor, torch.Tensor)]
    return runner(call, [value for spec, value in slots if is_input(spec, value)], buffers)


def script_call(function: Any) -> Callable[..., Any]:
    """Nests flat tensors as a scripted function's annotations say. A list takes all that are left."""
    is_function = isinstance(function, torch.jit.ScriptFunction)
    parameters = function.schema.arguments if is_function else function.forward.schema.arguments[1:]

    def take(kind: Any, left: list[torch.Tensor]) -> Any:
        if isinstance(kind, torch.OptionalType):
            return take(kind.getElementType(), left) if left else None
        if isinstance(kind, torch.TupleType):
            return tuple(take(element, left) for element in kind.elements())
        if isinstance(kind, torch.ListType):
            return [take(kind.getElementType(), left) for _ in range(len(left))]
        return left.pop(0) if isinstance(kind, torch.TensorType) else left.pop(0).item()

    def call(*tensors: torch.Tensor) -> Any:
        left = list(tensors)
        return function(*[take(p.type, left) for p in parameters if left or not p.has_default_value()])

    return call
