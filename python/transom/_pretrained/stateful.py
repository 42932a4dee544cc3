"""The functions of a generating model in Apple's formats, where the cache is a state.

The position of the new tokens follows from the length of the mask. So a state is written at a place that depends on
sizes and not on data, as devices need, and attention only reads the part of the cache that is filled.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from transom._inputs import RangeDim, TensorType
from transom._pretrained.chunked import chunked_decoder
from transom._pretrained.interface import NEW_TOKENS, Interface, Plan, Step
from transom._pretrained.network import Tensors
from transom._pretrained.samples import Call


def stateful_functions(plan: Plan) -> list[Interface]:
    network, decoder = plan.network, chunked_decoder if plan.is_chunked else _decoder
    if network.cross_layout is None:
        return [decoder(plan, [], [[] for _ in plan.calls])]
    names = [f"encoder_{slot.kind}_{slot.place}" for slot in network.cross_layout.slots]
    source_inputs, sources = plan.source_inputs(1, np.int32), [call.source for call in plan.calls]
    encoder = Interface(
        "encode",
        Step(network, lambda *source: network.encode(source)),
        source_inputs,
        names,
        sources[0],
        list({id(source): source for source in sources}.values()),
    )

    crosses = [network.encode(source) for source in sources]
    lengths = {cross[0].shape[2] for cross in crosses}
    longest = plan.context if network.front_end is None else max(lengths)
    length = longest if len(lengths) == 1 else RangeDim(1, longest, symbol="encoder_sequence_length")
    shapes = [network.cross_layout.shape(slot, 1, length) for slot in network.cross_layout.slots]
    inputs = [*source_inputs[1:], *map(TensorType, names, shapes)]
    return [decoder(plan, inputs, [[*a[1:], *b] for a, b in zip(sources, crosses, strict=True)]), encoder]


def _decoder(plan: Plan, from_encoder: Sequence[TensorType], encoded: Sequence[Tensors]) -> Interface:
    """`from_encoder` is the source's mask, if it has one, and then the keys and values of the cross-attention."""
    network, layout = plan.network, plan.network.layout
    states = [slot.state_name for slot in layout.slots]

    def run(ids: torch.Tensor, mask: torch.Tensor | None = None, *more: torch.Tensor) -> torch.Tensor:
        start = 0 if mask is None else mask.shape[1] - ids.shape[1]
        if mask is not None:
            torch._check(start >= 0)
            torch._check(mask.shape[1] <= plan.context)
        cache = layout.cache_of([getattr(step, name) for name in states], start, in_place=True)
        if mask is None or not more:
            return network.decode(ids, cache, is_last_enough=True, **({} if mask is None else {"attention_mask": mask}))
        masks = {"attention_mask": more[0]} if network.front_end is None else {}
        return network.decode_across(ids, cache, more[len(masks) :], decoder_attention_mask=mask, **masks)[:, -1:]

    def sample(call: Call, more: Tensors) -> Tensors:
        masks = [torch.ones(1, call.end, dtype=torch.int64)] if layout.has_attention else []
        # The states of a long context are large, and their last digits do not matter here.
        coarse = replace(call, past=[tensor.half() for tensor in call.past])
        return [call.ids, *masks, *more, *(coarse.past_for(network, 1, plan.context) if call.past else ())]

    step = Step(network, run)
    for name, slot in zip(states, layout.slots, strict=True):
        step.register_buffer(name, torch.zeros(layout.shape(slot, 1, plan.context)))
    prefix = "decoder_" if from_encoder else ""
    inputs = [TensorType(f"{prefix}input_ids", (1, plan.new_tokens()), np.int32)]
    if layout.has_attention:
        inputs.append(
            TensorType(f"{prefix}attention_mask", (1, RangeDim(1, plan.context, symbol="all_tokens")), np.int32)
        )
    name, fixed = ("decode", {}) if plan.longest_call == 1 else ("prefill", {"decode": {NEW_TOKENS: 1}})
    example = sample(replace(plan.calls[0], past=()), encoded[0])
    samples = list(map(sample, plan.calls, encoded))
    return Interface(name, step, [*inputs, *from_encoder], ["logits"], example, samples, states, fixed)
