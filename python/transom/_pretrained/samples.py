"""The calls that a generating model is verified on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from transom._pretrained.network import Network, Tensors
from transom._pretrained.texts import Tokens
from transom._torch.capture import resized

# A long prompt gets about as many multiply-adds as other models' largest check.
_MOST_WORK = 2.5e10
_LEAST_LONG_PROMPT = 64
_LONGEST_REAL_PAST = 32


@dataclass(frozen=True)
class Call:
    ids: torch.Tensor
    past_length: int
    past: Sequence[torch.Tensor]
    """Empty at the start. Keys and values are those of a few real tokens, which are to be repeated."""
    source: Tensors

    @property
    def end(self) -> int:
        return self.past_length + self.ids.shape[1]

    def past_for(self, network: Network, batch: int, length: int) -> list[torch.Tensor]:
        shapes = [network.layout.shape(slot, batch, length) for slot in network.layout.slots]
        return list(map(resized, self.past, shapes)) if self.past else [torch.zeros(shape) for shape in shapes]


def long_length(network: Network, most: int) -> int:
    return min(most, max(_LEAST_LONG_PROMPT, int(_MOST_WORK / network.model.num_parameters())))


def calls(
    network: Network, tokens: Tokens, context: int, longest: int, sources: Sequence[Tensors], is_chunked: bool
) -> Iterator[Call]:
    """The first is the one to capture with. None has more than `longest` new tokens."""
    long = long_length(network, context)
    planned = [
        (tokens.random(min(15, context // 2 - 1)), min(context // 2, 21)),
        (torch.cat([tokens.text(long - long // 8), tokens.random(long // 8)], 1), 0),
        (tokens.text(1, start=_LONGEST_REAL_PAST), context - 1),
        (tokens.random(1), 0),
    ]
    if is_chunked and longest > 1:
        planned[:2] = (tokens.random(longest), min(context - longest, 21)), (tokens.text(longest), 0)
        planned.append((tokens.text(longest, start=_LONGEST_REAL_PAST), context - longest))
    if longest == 1:
        planned += ((tokens.text(1, start=length), length) for length in range(2, min(context, _LONGEST_REAL_PAST), 5))
    for number, (ids, length) in enumerate(planned):
        source = sources[number % len(sources)] if sources else ()
        past = network.past_after(tokens.text(min(length, _LONGEST_REAL_PAST)), source) if length else []
        yield Call(ids[:, :longest], length, past, source)
