"""The loop that turns a prompt into new tokens."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from transom._core import Error
from transom._generation.audio import mono_samples
from transom._generation.decoding import Decoding
from transom._generation.record import read_record
from transom._generation.sampling import Sampler
from transom._generation.text import Tokenizer

if TYPE_CHECKING:
    from transom._model import Model


class Generator:
    def __init__(self, metadata: dict[str, str]) -> None:
        self._metadata = metadata
        self.record = read_record(metadata)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._metadata, self.record)

    def checked_ids(self, given: Any) -> NDArray[np.int64]:
        encoder = self.record["encoder"]
        if encoder is not None and encoder["input"] == "audio":
            raise Error("this model takes speech and no text; pass audio=, or --audio")
        try:
            ids = np.asarray(given)
        except ValueError:
            raise Error("input_ids must be one sequence of integers") from None
        ids = ids[0] if ids.ndim == 2 and len(ids) == 1 else ids
        if ids.size == 0:
            raise Error("the prompt is empty")
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise Error(f"input_ids must be one sequence of integers, not {ids.dtype}{ids.shape}")
        if len(unknown := ids[(ids < 0) | (ids >= self.record["vocabulary"])]):
            raise Error(f"the token {unknown[0]} is not among the model's {self.record['vocabulary']}")
        longest = self.record["context"] if encoder is None else encoder["longest"]
        if len(ids) > longest:
            raise Error(
                f"the prompt has {len(ids)} tokens, and the model's context is {longest}; shorten it, or convert the "
                "model with a larger context"
            )
        return ids.astype(np.int64)

    def checked_audio(self, audio: Any, sample_rate: int | None) -> NDArray[np.float32]:
        encoder = self.record["encoder"]
        if encoder is None or encoder["sample_rate"] is None:
            raise Error("this model takes text, and no audio")
        return mono_samples(audio, sample_rate, encoder["sample_rate"], encoder["longest"])

    def start_for(self, language: str | None) -> list[list[int]]:
        start, languages = self.record["start"], self.record["languages"]
        if language is None:
            return start
        if language not in languages:
            known = f"it has {', '.join(sorted(languages))}" if languages else "it has no choice of languages"
            raise Error(f"the model has no language {language!r}; {known}")
        return [[languages[language]] if len(choices) > 1 else choices for choices in start]

    def tokens(
        self, model: Model, given: NDArray[Any], start: Sequence[Sequence[int]], sampler: Sampler, most: int | None
    ) -> Iterator[int]:
        """`given` is the prompt, or what the encoder takes. A stop token is the last."""
        record = self.record
        if record["encoder"] is None:
            decoding, unread = Decoding(model, record), given.tolist()
        else:
            decoding = Decoding(model, record, given)
            unread = _open(decoding, start)
        count = 0
        while count != most:
            if decoding.length + len(unread) > record["context"]:
                warnings.warn(f"The output is cut off, since the context of {record['context']} is full.", stacklevel=2)
                return
            logits = decoding.read(unread)
            logits[record["suppress"] + (record["suppress_first"] if count == 0 else [])] = -np.inf
            token = record["first"] if count == 0 and record["first"] is not None else sampler.choose(logits)
            yield token
            if token in record["stop"]:
                return
            unread, count = [token], count + 1


def _open(decoding: Decoding, start: Sequence[Sequence[int]]) -> list[int]:
    """Lets the model make the choices among its first tokens, and returns those that it has not read yet."""
    unread: list[int] = []
    for choices in start:
        if len(choices) == 1:
            unread.append(choices[0])
        else:
            unread = [choices[int(decoding.read(unread)[list(choices)].argmax())]]
    return unread
