"""Attention that is quick to export.

PyTorch finds the shape of an attention's result by tracing its whole decomposition, which with flexible sizes is a
third of a language model's export. This op states the shape, and is renamed before the program is saved.
"""

from __future__ import annotations

import torch

_ATEN_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
_SCHEMA = "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, *, float? scale, bool enable_gqa) -> Tensor"


@torch.library.custom_op("transom::scaled_dot_product_attention", mutates_args=(), schema=_SCHEMA)
def quick_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> torch.Tensor:
    """The query must have the result's batch and heads."""
    result: torch.Tensor = _ATEN_ATTENTION(query, key, value, attn_mask, scale=scale, enable_gqa=enable_gqa)
    return result.contiguous()


@quick_attention.register_fake
def _(query: torch.Tensor, _key: torch.Tensor, value: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
    return query.new_empty(*query.shape[:-1], value.shape[-1])


def restore_attention(program: torch.export.ExportedProgram) -> None:
    quick = torch.ops.transom.scaled_dot_product_attention.default
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.find_nodes(op="call_function", target=quick):
                node.target = _ATEN_ATTENTION
