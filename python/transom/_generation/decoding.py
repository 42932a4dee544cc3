"""Feeds tokens to a model and keeps its cache, by the contract of its format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from transom._generation.record import Record

if TYPE_CHECKING:
    from transom._model import Model, State

Arrays = dict[str, NDArray[Any]]


class Decoding:
    """One sequence. `source` is what an encoder takes."""

    def __init__(self, model: Model, record: Record, source: NDArray[Any] | None = None) -> None:
        self._model, self._record, self.length = model, record, 0
        self._has_states = record["cache"] == "states"
        self._state = model._first_function.make_state() if self._has_states else None
        self._kept: Arrays = {name: np.zeros(shape, np.float32) for name, shape in record["empty_cache"].items()}
        encoder = record["encoder"]
        if encoder is not None and source is not None:
            given: Arrays = {encoder["input"]: source[None]}
            if encoder["input"] == "input_ids":
                given["attention_mask"] = np.ones_like(source[None])
            if record["is_chunked"]:
                given = {name: np.pad(x, ((0, 0), (0, encoder["longest"] - len(source)))) for name, x in given.items()}
            self._kept |= given | (self._predict(model._encoder, given, None) if self._has_states else {})

    def read(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """Returns the logits of the token after them."""
        most, is_chunked = self._record["longest_call"], self._record["is_chunked"]
        unread = np.array(tokens, np.int64)
        while len(unread):
            has_room = not is_chunked or self.length + most <= self._record["context"]
            count = min(most if has_room else 1, len(unread))
            # Whatever fills a chunk up is hidden by the mask, and is overwritten later.
            logits = self._call(np.resize(unread, (1, most if is_chunked and count > 1 else count)))
            self.length, unread = self.length + count, unread[count:]
        return np.array(logits[0, count - 1 if is_chunked else -1], np.float32)

    def _predict(self, function: Model, inputs: Arrays, state: State | None) -> Arrays:
        return function.predict(inputs, state)  # type: ignore[no-any-return]

    def _prepare(self, tokens: NDArray[np.int64]) -> tuple[Model, Arrays]:
        """The function that reads these tokens next, with its inputs."""
        start, end = self.length, self.length + tokens.shape[1]
        prefix = "decoder_" if self._record["encoder"] else ""
        offered: Arrays = {
            f"{prefix}input_ids": tokens,
            f"{prefix}attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
            "position": np.array([start]),
            "use_cache_branch": np.array([start > 0]),
            **self._kept,
        }
        is_apart = self._record["is_chunked"] and tokens.shape[1] < self._record["longest_call"]
        function = self._model._decoder if is_apart else self._model._first_function
        return function, {name: offered[name] for name in function.input_names if name in offered}

    def _call(self, tokens: NDArray[np.int64]) -> NDArray[Any]:
        outputs = self._predict(*self._prepare(tokens), self._state)
        logits: NDArray[Any] = outputs.pop("logits")
        self._kept |= {past_name(name): array for name, array in outputs.items()}
        return logits


def past_name(present: str) -> str:
    """The input that an output of an ONNX file goes to in the next call."""
    return present.replace("present.", "past_key_values.").replace("present_", "past_")
