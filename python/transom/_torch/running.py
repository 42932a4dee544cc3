"""Runs a live model for verification, and leaves it as it was."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from transom._arrays import Packed, Unpacked, pack, unpack
from transom._torch.draws import Draws
from transom._torch.nesting import result_leaves
from transom._torch.preserving import Buffers, preserving


def summary(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # An error from TorchScript starts with a traceback.
    line = lines[-1] if "TorchScript" in str(error) else " ".join(lines[:2])
    return f"{type(error).__name__}: {line[:400]}"


def runner(
    function: Callable[..., Any],
    like: Sequence[torch.Tensor],
    buffers: Buffers,
    states: Sequence[str],
    kept: Sequence[Any] = (),
) -> Callable[[list[Unpacked]], list[Packed] | str]:
    """`function` takes flat tensors. They are given the dtypes and devices of `like`, as far as that goes.

    The buffers named in `states` are further inputs and outputs, after the others. `kept` are the model and the
    objects among its arguments, which a call may change.
    """

    draws = Draws()

    def call(arrays: list[Unpacked]) -> list[Packed]:
        tensors = [torch.from_numpy(unpack(*array[1:])) for array in arrays]
        tensors[: len(like)] = [
            tensor.to(model.device, model.dtype) for tensor, model in zip(tensors, like, strict=False)
        ]
        count = len(tensors) - len(states)
        with preserving(buffers, kept), torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            places = [buffers[name] for name in states]
            for (held, key), contents in zip(places, tensors[count:], strict=True):
                held[key].copy_(contents)
            results = [tensor for _, tensor in result_leaves(function(*tensors[:count]))]
            return [pack("", tensor.clone()) for tensor in (*results, *(held[key] for held, key in places))]

    def run(arrays: list[Unpacked]) -> list[Packed] | str:
        try:
            return draws.pinned(lambda: call(arrays))
        except Exception as error:
            return summary(error)

    return run


def program_runner(
    program: torch.export.ExportedProgram, states: Sequence[str], fixed: Mapping[str, Any]
) -> Callable[[list[Unpacked]], list[Packed] | str]:
    """Calls the graph itself, which spares building a module around it."""
    signature = program.graph_signature
    stored = {**program.state_dict, **program.constants}
    values = [node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"]
    slots = list(zip(signature.input_specs, values, strict=True))

    def is_input(spec: Any, value: Any) -> bool:
        return spec.kind == InputKind.USER_INPUT and isinstance(value, torch.Tensor) and spec.arg.name not in fixed

    def held(spec: Any, value: Any) -> Any:
        if spec.kind == InputKind.USER_INPUT and isinstance(value, torch.Tensor):
            return torch.full(value.shape, fixed[spec.arg.name], dtype=value.dtype)
        return stored[spec.target] if spec.target else value

    def call(*tensors: torch.Tensor) -> list[Any]:
        fresh = iter(tensors)
        arguments = [next(fresh) if is_input(spec, value) else held(spec, value) for spec, value in slots]
        results = list(zip(signature.output_specs, program.graph_module(*arguments), strict=True))
        stored.update(
            {spec.target or "": result for spec, result in results if spec.kind == OutputKind.BUFFER_MUTATION}
        )
        return [result for spec, result in results if spec.kind == OutputKind.USER_OUTPUT]

    changeable = (spec.target or "" for spec, _ in slots if spec.kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR))
    buffers: Buffers = {name: (stored, name) for name in changeable}
    return runner(call, [value for spec, value in slots if is_input(spec, value)], buffers, states)
