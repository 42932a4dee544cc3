"""Spells what only a live program can hold as the ATen ops that PyTorch can save."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from transom._torch.attention import restore_attention
from transom._torch.backward import backward_forms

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


def _with_forms(
    program: torch.export.ExportedProgram, forms: Mapping[Any, Callable[..., Any]]
) -> torch.export.ExportedProgram:
    """Traces the program again, with a Python function in place of each of these ops."""
    program = copy.copy(program)
    program._graph_module = copy.deepcopy(program.graph_module)
    for node in list(program.graph.nodes):
        if node.op == "call_function" and node.target in forms:
            node.target = _form_of(node, forms[node.target])
    program.graph_module.recompile()
    lowered: torch.export.ExportedProgram = program.run_decompositions({})
    return lowered


def _form_of(node: torch.fx.Node, function: Callable[..., Any]) -> Callable[..., Any]:
    """The node's subgraphs move into the result, since nothing would be left of them in the next graph."""
    owner, operands = node.graph.owning_module, node.args
    subgraphs = {
        operand: getattr(owner, str(operand.target)) for operand in node.all_input_nodes if operand.op == "get_attr"
    }
    node.args = map_arg(operands, lambda operand: None if operand in subgraphs else operand)
    for operand in subgraphs:
        if not operand.users:
            node.graph.erase_node(operand)

    def form(*args: Any, **kwargs: Any) -> Any:
        return function(*_filled(operands, args, subgraphs), **kwargs)

    return form


def _filled(operand: Any, value: Any, subgraphs: Mapping[torch.fx.Node, Any]) -> Any:
    if isinstance(operand, tuple):
        return tuple(_filled(*pair, subgraphs) for pair in zip(operand, value, strict=True))
    return subgraphs[operand].forward if isinstance(operand, torch.fx.Node) and operand in subgraphs else value


def lowered(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    restore_attention(program)
    if program.graph.find_nodes(op="call_function", target=_FLEX_ATTENTION):
        return _with_forms(program, {_FLEX_ATTENTION: _flex_attention})
    # Tracing again takes torchao's tensors apart, into integers and scales.
    has_subclasses = any(map(is_traceable_wrapper_subclass, program.state_dict.values()))
    if has_subclasses or any(map(_is_transform, program.graph.nodes)):
        program = program.run_decompositions({})
    has_backward_ops = any(node.target in backward_forms() for node in program.graph.nodes)
    return _with_forms(program, backward_forms()) if has_backward_ops else program
