"""The decoder of a generating model for the Neural Engine, in which no size varies.

A call has a whole chunk of tokens or a single one, and their position is an input. Attention reads the whole cache,
and a mask hides what is not filled. New rows are blended into a state by products with zeros and ones, since writing
at a place that depends on data would leave the engine.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from transom._inputs import TensorType
from transom._pretrained.caches import Rows, Slot
from transom._pretrained.interface import NEW_TOKENS, Interface, Plan, Step
from transom._pretrained.network import Tensors
from transom._pretrained.samples import Call

CHUNK = 64
_STATE_ALIGNMENT = 32


def _aligned(size: int) -> int:
    return -(-size // _STATE_ALIGNMENT) * _STATE_ALIGNMENT


def _channels_first(rows: torch.Tensor) -> torch.Tensor:
    """From [1, heads, tokens, width] to [1, heads * width, 1, tokens]."""
    return rows.transpose(2, 3).reshape(1, rows.shape[1] * rows.shape[3], 1, rows.shape[2])


def _as_state(slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
    stored = _channels_first(tensor) if slot.grows else tensor
    return pad(stored, (0, _aligned(stored.shape[-1]) - stored.shape[-1]))


@dataclass
class _BlendedRows(Rows):
    places: torch.Tensor
    """For each new token, a row with a 1 at its position."""

    def install(self) -> None:
        super().install()
        self.layer.is_compileable = True
        self.layer.get_mask_sizes = lambda _: (self.places.shape[1], 0)

    def _written(self, state: torch.Tensor, rows: torch.Tensor, start: Any) -> torch.Tensor:
        spread = (_channels_first(rows)[:, :, 0] @ self.places[None])[:, :, None]
        state.copy_(state * (1 - self.places.sum(0)) + spread)
        return state.reshape(1, rows.shape[1], rows.shape[3], -1).transpose(2, 3)


def chunked_decoder(plan: Plan, from_encoder: Sequence[TensorType], encoded: Sequence[Tensors]) -> Interface:
    network, layout = plan.network, plan.network.layout
    states = {slot.state_name: slot for slot in layout.slots}
    shapes = {slot: layout.shape(slot, 1, plan.context) for slot in layout.slots}

    def run(ids: torch.Tensor, position: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
        # The lookup fails for tokens beyond the context.
        positions = torch.arange(plan.context)[position + torch.arange(ids.shape[1])]
        columns = torch.arange(_aligned(plan.context))
        places = (positions[:, None] == columns).float()
        held = {slot: getattr(step, name) for name, slot in states.items()}
        given = [state if slot.grows else state[..., : shapes[slot][-1]] for slot, state in held.items()]
        cache = layout.cache_of(given, positions[0], in_place=True, rows=functools.partial(_BlendedRows, places=places))
        mask = (columns <= positions[-1]).long()[None]
        if more:
            masks = {"attention_mask": more[0]} if network.front_end is None else {}
            return network.decode_across(ids, cache, more[len(masks) :], decoder_attention_mask=mask, **masks)
        options = {"attention_mask": mask} if layout.has_attention else {}
        options |= {"position_ids": positions[None]} if network.takes_positions else {}
        return network.decode(ids, cache, is_last_enough=False, **options)

    def sample(call: Call, more: Tensors) -> Tensors:
        coarse = replace(call, past=[tensor.half() for tensor in call.past])
        past = map(_as_state, layout.slots, coarse.past_for(network, 1, plan.context)) if call.past else ()
        return [call.ids, torch.tensor([call.past_length]), *more, *past]

    step = Step(network, run)
    for name, slot in states.items():
        step.register_buffer(name, _as_state(slot, torch.zeros(shapes[slot])))
    ids = TensorType(f"{'decoder_' if from_encoder else ''}input_ids", (1, plan.new_tokens()), np.int32)
    inputs = [ids, TensorType("position", (1,), np.int32), *from_encoder]
    sizes = {"prefill": {NEW_TOKENS: plan.longest_call}, "decode": {NEW_TOKENS: 1}}
    name, fixed = ("decode", {}) if plan.longest_call == 1 else ("prefill", sizes)
    example = sample(replace(plan.calls[0], past=()), encoded[0])
    return Interface(
        name, step, inputs, ["logits"], example, list(map(sample, plan.calls, encoded)), list(states), fixed
    )
