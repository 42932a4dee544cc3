"""A file holds only the `forward` of a `torch.autograd.Function`, so its `backward` must be the derivative of that."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from transom._core import Error
from transom._torch.nesting import result_leaves, tensors_in


def expect_true_gradients(call: Callable[[], Any]) -> None:
    """Refuses a model, which `call` runs, whose own gradients would be replaced by others."""
    with torch.random.fork_rng(devices=[]):
        for function in _functions_behind([tensor for _, tensor in result_leaves(call())]):
            with _recording(function) as calls:
                call()
            if not all(_is_derivative(function, args) for args in calls):
                raise Error(
                    f"the backward of {function.__qualname__} is not the derivative of its forward, which is all that "
                    "an export holds; write it with detach, as in x + (x.round() - x).detach()"
                )


def _functions_behind(results: Sequence[torch.Tensor]) -> set[Any]:
    nodes: set[Any] = set()
    pending = [result.grad_fn for result in results]
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += (earlier for earlier, _ in node.next_functions)
    return {node._forward_cls for node in nodes if hasattr(node, "_forward_cls")}


@contextlib.contextmanager
def _recording(function: Any) -> Iterator[list[Sequence[Any]]]:
    forward = function.forward
    calls: list[Sequence[Any]] = []

    def record(*args: Any) -> Any:
        calls.append([_as_leaf(argument) for argument in args])
        return forward(*args)

    function.forward = staticmethod(record)
    try:
        yield calls
    finally:
        function.forward = staticmethod(forward)


def _as_leaf(value: Any) -> Any:
    return value.detach().clone().requires_grad_(value.requires_grad) if isinstance(value, torch.Tensor) else value


def _is_derivative(function: Any, args: Sequence[Any]) -> bool:
    context = args[:1] if isinstance(args[0], FunctionCtx) else []
    operands = args[len(context) :]
    leaves = [x for x in operands if isinstance(x, torch.Tensor) and x.requires_grad]

    def gradients(compute: Callable[..., Any]) -> Sequence[torch.Tensor]:
        torch.manual_seed(0)
        results = tensors_in(compute(*(x.clone() if isinstance(x, torch.Tensor) else x for x in operands)))
        results = [result for result in results if result.requires_grad]
        return torch.autograd.grad(results, leaves, [torch.randn_like(y) for y in results], materialize_grads=True)

    if not leaves:
        return True
    try:
        own, derived = gradients(function.apply), gradients(lambda *xs: function.forward(*context, *xs))
    except RuntimeError:
        return False  # Its forward has no derivative.
    return not any((a - b).norm() > 1e-2 * a.norm() for a, b in zip(own, derived, strict=True))
