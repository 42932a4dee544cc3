"""What stands in for transformers' own code during an export, and only then: verification runs the original."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import transformers.exporters.exporter_dynamo  # noqa: F401 (it registers the patches)
from transformers.exporters.utils import apply_patches, patch_attribute
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.integrations.sdpa_attention import create_position_bias_mask, sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from transom._torch.attention import quick_attention


@contextlib.contextmanager
def exportable() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if torch.compiler.is_exporting():
            stack.enter_context(apply_patches("dynamo"))
            stack.enter_context(patch_attribute(ALL_EXPERTS_FUNCTIONS, "get_interface", lambda _: lambda *_: _experts))
            stack.enter_context(patch_attribute(ALL_ATTENTION_FUNCTIONS, "_local_mapping", _with_plain_attention))
        yield


def _with_plain_attention(functions: dict[str, Any]) -> dict[str, Any]:
    """transformers' own counts the tokens where only speed depends on it, and each answer costs an export."""
    if ALL_ATTENTION_FUNCTIONS["sdpa"] is not sdpa_attention_forward:
        return functions
    return {**functions, "sdpa": _attention}


def _attention(layer: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> Any:
    is_causal = getattr(layer, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    if (attention_mask is None and is_causal) or options.get("softcap") is not None or options.get("dropout"):
        return sdpa_attention_forward(layer, query, key, value, attention_mask, **options)
    if options.get("position_bias") is not None:
        attention_mask = create_position_bias_mask(options["position_bias"], attention_mask, False, query, key)
    is_grouped = query.shape[1] != key.shape[1]
    result = quick_attention(query, key, value, attention_mask, scale=options.get("scaling"), enable_gqa=is_grouped)
    return result.transpose(1, 2).contiguous(), None


def _experts(layer: Any, states: torch.Tensor, chosen: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """Runs every expert on every token, since Apple's devices want no sizes that depend on data."""

    def project(x: torch.Tensor, name: str) -> torch.Tensor:
        weights = getattr(layer, name)
        product = x @ (weights if layer.is_transposed else weights.transpose(1, 2))
        return product + getattr(layer, f"{name}_bias")[:, None] if layer.has_bias else product  # type: ignore[no-any-return]

    if layer.has_gate:
        inner = layer._apply_gate(project(states, "gate_up_proj"))
    else:
        inner = layer.act_fn(project(states, "up_proj"))
    results = project(inner, "down_proj")
    experts = torch.arange(results.shape[0])
    if layer.has_post_expert_norm:
        owners = experts[:, None].expand(results.shape[:2]).flatten()
        results = layer._apply_post_expert_norm(results.flatten(0, 1), owners).view(results.shape)
    weights = torch.where(chosen == experts[:, None, None], shares, 0).sum(2, keepdim=True)
    return (results * weights).sum(0).to(states.dtype)
