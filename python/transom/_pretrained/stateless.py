"""A generating model in ONNX, where the cache goes in and comes out, under the names that Optimum's files have."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from transom._generation.decoding import past_name
from transom._inputs import RangeDim, Shape, TensorType
from transom._pretrained.caches import CacheLayout
from transom._pretrained.interface import Interface, Plan, Step
from transom._pretrained.network import Tensors
from transom._pretrained.samples import Call

_BATCH = RangeDim(1, symbol="batch_size")


def stateless_function(plan: Plan) -> Interface:
    return _decoder(plan) if plan.network.cross_layout is None else _merged(plan, plan.network.cross_layout)


def empty_cache(interface: Interface) -> dict[str, list[int]]:
    """The shapes that the cache has before the first call."""
    past = set(map(past_name, interface.outputs[1:]))
    shapes = {str(entry.name): entry.shape for entry in interface.inputs if isinstance(entry.shape, Shape)}
    return {
        name: [size.lower_bound if isinstance(size, RangeDim) else size for size in shape.shape]
        for name, shape in shapes.items()
        if name in past
    }


def _cache_inputs(layout: CacheLayout, side: str, length: RangeDim) -> tuple[list[TensorType], list[str]]:
    """With the names of their outputs."""
    names = [slot.onnx_name(side) for slot in layout.slots]
    shapes = [layout.shape(slot, _BATCH, length) for slot in layout.slots]
    return list(map(TensorType, map(past_name, names), shapes)), names


def _batched(tensors: Tensors, batch: int) -> list[torch.Tensor]:
    return [tensor.expand(batch, *tensor.shape[1:]).contiguous() for tensor in tensors]


def _decoder(plan: Plan) -> Interface:
    network, layout = plan.network, plan.network.layout
    new = plan.new_tokens("sequence_length")
    inputs = [TensorType("input_ids", (_BATCH, new))]
    if layout.has_attention:
        inputs.append(TensorType("attention_mask", (_BATCH, RangeDim(1, plan.context, 2, "total_sequence_length"))))
        inputs += [TensorType("position_ids", (_BATCH, new))] if network.takes_positions else []
    names = [str(entry.name) for entry in inputs]
    past_inputs, presents = _cache_inputs(layout, "", RangeDim(0, plan.context - 1, 1, "past_sequence_length"))

    def run(ids: torch.Tensor, *more: torch.Tensor) -> Tensors:
        given, past = dict(zip(names[1:], more, strict=False)), more[len(names) - 1 :]
        start = _length(layout, past)
        if given:
            torch._check(given["attention_mask"].shape[1] == start + ids.shape[1])
        cache = layout.cache_of(past, start, in_place=False)
        return [network.decode(ids, cache, is_last_enough=False, **given), *layout.tensors(cache)]

    def sample(call: Call, batch: int) -> Tensors:
        ids, mask = _batched([call.ids, torch.ones(1, call.end, dtype=torch.int64)], batch)
        # Further rows have other tokens, and padding on the left.
        ids[1:], mask[1:, : call.past_length // 2] = ids[1:].flip(1), 0
        plain = [ids, mask, (mask.cumsum(1) - 1)[:, call.past_length :]]
        return [*plain[: len(names)], *call.past_for(network, batch, call.past_length)]

    samples = [sample(call, 1 if number else 2) for number, call in enumerate(plan.calls)]
    return Interface("main", Step(network, run), [*inputs, *past_inputs], ["logits", *presents], samples[0], samples)


def _merged(plan: Plan, cross_layout: CacheLayout) -> Interface:
    """One graph, which runs the encoder unless `use_cache_branch` says that its keys and values are given."""
    network, layout = plan.network, plan.network.layout
    source_inputs = plan.source_inputs(_BATCH)
    past_length = RangeDim(0, plan.context - 1, 1, "past_decoder_sequence_length")
    own_inputs, own_names = _cache_inputs(layout, "decoder.", past_length)
    cross_inputs, cross_names = _cache_inputs(
        cross_layout, "encoder.", RangeDim(0, -1, 1, "encoder_sequence_length_out")
    )
    new = TensorType("decoder_input_ids", (_BATCH, plan.new_tokens("decoder_sequence_length")))

    def run(*inputs: torch.Tensor) -> Tensors:
        source, (ids, *past, use_cache_branch) = inputs[: len(source_inputs)], inputs[len(source_inputs) :]
        own, cross = past[: len(own_inputs)], past[len(own_inputs) :]
        cross = [tensor.clone() for tensor in cross] if use_cache_branch else network.encode(source)
        cache = layout.cache_of(own, _length(layout, own), in_place=False)
        masks = {"attention_mask": source[1]} if network.front_end is None else {}
        return [network.decode_across(ids, cache, cross, **masks), *layout.tensors(cache), *cross]

    def sample(call: Call, batch: int) -> Tensors:
        empty = [torch.zeros(cross_layout.shape(slot, 1, 0)) for slot in cross_layout.slots]
        cross = network.encode(call.source) if call.past else empty
        tensors = [*call.source, call.ids, *call.past_for(network, 1, call.past_length), *cross]
        return [*_batched(tensors, batch), torch.tensor([bool(call.past)])]

    inputs = [*source_inputs, new, *own_inputs, *cross_inputs, TensorType("use_cache_branch", (1,))]
    samples = [sample(call, 1 if number else 2) for number, call in enumerate(plan.calls)]
    return Interface("main", Step(network, run), inputs, ["logits", *own_names, *cross_names], samples[0], samples)


def _length(layout: CacheLayout, past: Sequence[torch.Tensor]) -> int:
    return next((tensor.shape[2] for slot, tensor in zip(layout.slots, past, strict=True) if slot.grows), 0)
