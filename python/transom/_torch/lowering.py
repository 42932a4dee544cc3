"""Spells what only a live program can hold as the ATen ops that PyTorch can save."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

_FLEX_ATTENTION = torch.ops.higher_order.flex_attention


def _over_positions(function: Callable[..., Any], shape: Any, first: Any, rest: Any) -> Any:
    """Applies a function of a batch, a head, a query and a key to all of them."""
    lead = [] if first is None else [first]
    for axis in reversed(range(4)):
        axes = [*[0] * len(lead), *(0 if other == axis else None for other in range(4)), *[None] * len(rest)]
        function = torch.vmap(function, in_dims=tuple(axes))
    return function(*lead, *(torch.arange(size) for size in shape), *rest)


def _flex_attention(query: Any, key: Any, value: Any, score_mod: Any, block_mask: Any, scale: float, *rest: Any) -> Any:
    """Gives the result, and each row's logsumexp and maximum to the base 2, as PyTorch's own plain form does."""
    _, score_operands, mask_operands = rest
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = (query.float() @ key.float().mT) * scale
    is_kept = _over_positions(block_mask[-1], scores.shape, None, mask_operands)
    scores = torch.where(is_kept, _over_positions(score_mod, scores.shape, scores, score_operands), -torch.inf)
    weights = torch.ops.aten._safe_softmax(scores, -1).to(query.dtype)
    return weights @ value, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)


def _is_transform(node: torch.fx.Node) -> bool:
    """Whether it belongs to `vmap`, `grad` or another of `torch.func`."""
    return node.op == "call_function" and "functorch" in (getattr(node.target, "__module__", None) or "")


def with_forms(
    program: torch.export.ExportedProgram, forms: Mapping[Any, Callable[..., Any]]
) -> torch.export.ExportedProgram:
    """Traces the program again, with a Python function in place of each of these ops."""
    program = copy.copy(program)
    program._graph_module = copy.deepcopy(program.graph_module)
    for node in program.graph.nodes:
        if node.op == "call_function" and node.target in forms:
            node.target = _renamed(forms[node.target])
    program.graph_module.recompile()
    return program.run_decompositions({})


def _renamed(function: Callable[..., Any]) -> Callable[..., Any]:
    """The code of a graph calls a function of PyTorch by its path, which a decomposition may not have."""

    def form(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return form


def lowered(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    if program.graph.find_nodes(op="call_function", target=_FLEX_ATTENTION):
        return with_forms(program, {_FLEX_ATTENTION: _flex_attention})
    # Tracing again takes torchao's tensors apart, into integers and scales.
    has_subclasses = any(map(is_traceable_wrapper_subclass, program.state_dict.values()))
    return program.run_decompositions({}) if has_subclasses or any(map(_is_transform, program.graph.nodes)) else program
