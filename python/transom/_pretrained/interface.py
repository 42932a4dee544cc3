"""One function of a generating model: a module on plain tensors, with its declaration and its samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from transom._inputs import RangeDim, TensorType
from transom._pretrained.network import Network, Tensors
from transom._pretrained.samples import Call

NEW_TOKENS = "new_tokens"


class Step(torch.nn.Module):
    """Owns the weights, for a plain function that uses them."""

    def __init__(self, network: Network, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.front_end = network.model, network.front_end
        self.training = False
        self._function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._function(*inputs)


@dataclass(frozen=True)
class Interface:
    name: str
    step: Step
    inputs: Sequence[TensorType]
    outputs: Sequence[str]
    example: Tensors
    samples: Sequence[Tensors]
    """A sample may go on with the states."""
    states: Sequence[str] = ()
    fixed_functions: Mapping[str, Mapping[str, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """What the functions of every format are made from."""

    network: Network
    context: int
    longest_call: int
    calls: Sequence[Call]
    is_chunked: bool
    """Whether each call has `longest_call` tokens or one, and a source has its greatest length."""

    def new_tokens(self, symbol: str = NEW_TOKENS) -> int | RangeDim:
        return 1 if self.longest_call == 1 else RangeDim(1, self.longest_call, symbol=symbol)

    def source_inputs(self, batch: int | RangeDim, integers: Any = None) -> list[TensorType]:
        if self.network.cross_layout is None:
            return []
        if (front_end := self.network.front_end) is not None:
            samples = RangeDim(1, front_end.length, front_end.length, "audio_length")
            return [TensorType("audio", (batch, front_end.length if self.is_chunked else samples))]
        length = self.context if self.is_chunked else RangeDim(1, self.context, symbol="encoder_sequence_length")
        return [TensorType(name, (batch, length), integers) for name in ("input_ids", "attention_mask")]
