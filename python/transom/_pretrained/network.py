"""Calls any generating model of transformers in one way."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers import EncoderDecoderCache

from transom._core import Error
from transom._pretrained.caches import CacheLayout
from transom._pretrained.exporting import exportable
from transom._pretrained.speech import LogMel, Waveform
from transom._torch.running import summary

Tensors = Sequence[torch.Tensor]
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def _cache_in(result: Any) -> Any:
    return next((result[name] for name in _CACHE_NAMES if name in result), None)


class Network:
    """A `source` is what an encoder takes: ids and their mask, or audio. It is empty for a decoder alone."""

    def __init__(self, model: Any, front_end: LogMel | Waveform | None, source: Tensors) -> None:
        self.model, self.front_end = model, front_end
        self._parameters = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._parameters), _CACHE_NAMES[0])
        try:
            with torch.no_grad():
                result = self.from_start(torch.ones(1, 3, dtype=torch.int64), source)
        except Exception as error:
            raise Error(f"the model does not run on tokens alone: {summary(error)}") from error
        cache = _cache_in(result)
        self.vocabulary: int = result.logits.shape[-1]
        self.layout = CacheLayout(getattr(cache, "self_attention_cache", cache))
        self.cross_layout = CacheLayout(getattr(cache, "cross_attention_cache", None)) if source else None
        self._encoder_width = result.encoder_last_hidden_state.shape[-1] if source else 0

    @property
    def takes_positions(self) -> bool:
        return "position_ids" in self._parameters

    def from_start(self, ids: torch.Tensor, source: Tensors, *, use_cache: bool = True) -> Any:
        """Only transformers' own code runs here."""
        if not source:
            return self.model(input_ids=ids, use_cache=use_cache, return_dict=True)
        if self.front_end is None:
            given = {"input_ids": source[0], "attention_mask": source[1]}
        else:
            given = {self.model.main_input_name: self.front_end(source[0])}
        return self.model(**given, decoder_input_ids=ids, use_cache=use_cache)

    def past_after(self, ids: torch.Tensor, source: Tensors) -> list[torch.Tensor]:
        cache = _cache_in(self.from_start(ids, source))
        return self.layout.tensors(getattr(cache, "self_attention_cache", cache))

    def encode(self, source: Tensors) -> list[torch.Tensor]:
        """The keys and values of the cross-attention. The rest of the decoder's step is dead code in an export."""
        assert self.cross_layout is not None
        with exportable():
            result = self.from_start(torch.ones(source[0].shape[0], 1, dtype=torch.int64), source)
        return self.cross_layout.tensors(_cache_in(result).cross_attention_cache)

    def decode(self, ids: torch.Tensor, cache: Any, *, is_last_enough: bool, **more: torch.Tensor) -> torch.Tensor:
        given: dict[str, Any] = {self._cache_name: cache, **more}
        if is_last_enough and "logits_to_keep" in self._parameters:
            given["logits_to_keep"] = 1
        with exportable():
            logits: torch.Tensor = self.model(input_ids=ids, use_cache=True, **given).logits
        return logits[:, -1:] if is_last_enough else logits

    def decode_across(self, ids: torch.Tensor, cache: Any, cross: Tensors, **masks: torch.Tensor) -> torch.Tensor:
        assert self.cross_layout is not None
        batch, _, length, _ = cross[0].shape
        both = EncoderDecoderCache(cache, self.cross_layout.cache_of(cross, length, in_place=False))
        # With their keys and values in the cache, only the shape of the encoder's states is read.
        unread = (torch.zeros(batch, length, self._encoder_width),)
        with exportable():
            result = self.model(
                decoder_input_ids=ids, encoder_outputs=unread, use_cache=True, **{self._cache_name: both}, **masks
            )
        return result.logits  # type: ignore[no-any-return]
