"""A cache of transformers as a list of plain tensors.

One real call shows which tensors a model keeps. To run the model on other tensors, that call's cache is copied, and its
layers are pointed at them. So the model finds the classes that it expects. A sliding window keeps all its tokens here,
and its mask hides the old ones.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from transformers import cache_utils

from transom._core import Error

_KNOWN_LAYERS = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
    cache_utils.DummyLayer,
)


@dataclass(frozen=True)
class Slot:
    """One tensor of a cache."""

    layer: int
    kind: Literal["key", "value", "conv", "recurrent"]
    number: int = 0
    """Among the layer's convolutional or recurrent states."""

    @property
    def grows(self) -> bool:
        """Whether it has a row for each token, along axis 2."""
        return self.kind in ("key", "value")

    def of(self, cache: Any) -> torch.Tensor:
        layer = cache.layers[self.layer]
        held = getattr(layer, f"{self.kind}s") if self.grows else getattr(layer, f"{self.kind}_states")[self.number]
        return held  # type: ignore[no-any-return]

    @property
    def state_name(self) -> str:
        return f"{self.kind}_cache_{self.place}"

    @property
    def place(self) -> str:
        return f"{self.layer}_{self.number}" if self.number else str(self.layer)

    def onnx_name(self, side: str = "") -> str:
        """As Optimum names the output. `side` is "encoder." or "decoder." in a model that has both."""
        return f"present.{self.layer}.{side}{self.kind}" if self.grows else f"present_{self.kind}.{self.place}"


class CacheLayout:
    def __init__(self, cache: Any) -> None:
        if type(cache) is not cache_utils.DynamicCache:
            raise _unsupported("no cache of transformers" if cache is None else f"a {type(cache).__name__}")
        self._template = cache
        self.slots: list[Slot] = []
        for index, layer in enumerate(cache.layers):
            if type(layer) not in _KNOWN_LAYERS:
                raise _unsupported(f"a {type(layer).__name__} in layer {index}")
            if getattr(layer, "keys", None) is not None:
                if layer.keys.dim() != 4:
                    raise _unsupported(f"keys of rank {layer.keys.dim()} in layer {index}")
                self.slots += Slot(index, "key"), Slot(index, "value")
            for kind in ("conv", "recurrent"):
                states = getattr(layer, f"{kind}_states", {})
                self.slots += (Slot(index, kind, number) for number, state in states.items() if state is not None)
        if not self.slots:
            raise _unsupported("an empty cache")

    @property
    def is_recurrent(self) -> bool:
        return any(slot.kind == "recurrent" for slot in self.slots)

    @property
    def has_attention(self) -> bool:
        return any(slot.grows for slot in self.slots)

    def shape(self, slot: Slot, batch: Any, length: Any) -> list[Any]:
        _, *sizes = slot.of(self._template).shape
        return [batch, sizes[0], length, sizes[2]] if slot.grows else [batch, *sizes]

    def tensors(self, cache: Any) -> list[torch.Tensor]:
        return [slot.of(cache) for slot in self.slots]

    def cache_of(
        self, tensors: Sequence[torch.Tensor], length: Any, *, in_place: bool, rows: Callable[..., Rows] | None = None
    ) -> Any:
        """A cache that has seen `length` tokens. `in_place`, keys and values have room for the whole context."""
        cache = copy.copy(self._template)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        given = dict(zip(self.slots, tensors, strict=True))
        for slot, tensor in given.items():
            layer = cache.layers[slot.layer]
            if slot.kind == "key":
                (rows or Rows)(layer, tensor, given[Slot(slot.layer, "value")], length, in_place).install()
            elif not slot.grows:
                field = f"{slot.kind}_states"
                setattr(layer, field, {**getattr(layer, field), slot.number: tensor if in_place else tensor.clone()})
                layer.cumulative_length_linear = length + torch.zeros((), dtype=torch.int64)
        return cache


@dataclass
class Rows:
    """Takes the place of an attention layer's own methods."""

    layer: Any
    keys: torch.Tensor
    values: torch.Tensor
    length: Any
    in_place: bool

    def install(self) -> None:
        self.layer.keys, self.layer.values = (None, None) if self.in_place else (self.keys, self.values)
        self.layer.update = self.update
        self.layer.get_seq_length = lambda: self.length
        self.layer.get_mask_sizes = lambda query_length: (self.length + query_length, 0)

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, ...]:
        start, self.length = self.length, self.length + keys.shape[2]
        if self.in_place:
            seen = self._written(self.keys, keys, start), self._written(self.values, values, start)
        else:
            seen = self.keys, self.values = torch.cat([self.keys, keys], 2), torch.cat([self.values, values], 2)
        self.layer.keys, self.layer.values = seen
        return seen

    def _written(self, state: torch.Tensor, rows: torch.Tensor, start: Any) -> torch.Tensor:
        # Assigning to a slice would make PyTorch ask whether there is only one row, which costs an export.
        state.copy_(torch.slice_scatter(state, rows, 2, start, self.length))
        return state[:, :, : self.length]


def _unsupported(what: str) -> Error:
    return Error(
        f"the model keeps its past in {what}, which cannot be made a state; wrap it in a module that holds its past "
        "in buffers, and use convert with states="
    )
