"""Compresses a model that generates, with the calls that reading some texts makes as its samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from transom._compress import calibrated
from transom._core import Error
from transom._generation.decoding import Arrays, Decoding
from transom._model import Model, State
from transom._pretrained.interface import Plan
from transom._pretrained.texts import Tokens

_OWN_TEXTS = 64
_LONGEST_OWN_TEXT = 128
_LONGEST_ANSWER = 48
_CHOICES = 50
_MOST_CALLS_OF_A_TEXT = 2
_REQUEST = "Write a few paragraphs about anything you like."


def own_samples(plan: Plan, tokenizer: Any, tokens: Tokens) -> list[Any]:
    """Text that the model writes itself is like what it was trained on. Nothing can stand in for speech."""
    if plan.network.front_end is not None:
        return []
    longest = min(_LONGEST_OWN_TEXT, plan.context)
    if plan.network.cross_layout is not None:
        return [tokens.text(min(24, longest), start)[0].tolist() for start in range(0, 240, 8)]
    starts = torch.cat([tokens.text(4, 3 * number) for number in range(_OWN_TEXTS)])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if getattr(tokenizer, "chat_template", None):
            message = {"role": "user", "content": _REQUEST}
            request = tokenizer.apply_chat_template([message], add_generation_prompt=True)["input_ids"]
            if starts.shape[1] < len(request) < longest // 2:
                # One batch reads the weights once for each token, so the plain texts first catch up with the chats.
                plain = _continued(plan.network.model, starts[: -_OWN_TEXTS // 4], len(request))
                starts = torch.cat([plain, torch.tensor([request] * (_OWN_TEXTS // 4))])
        texts = _continued(plan.network.model, starts, longest).tolist()
    # Some files only give the logits after the last token, so the texts end in different places.
    return [text[: longest - number * longest // (2 * len(texts))] for number, text in enumerate(texts)]


def _draw_token(_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """Leaves one of the likeliest tokens possible. transformers' own sampling draws a number for each word."""
    best, tokens = logits.topk(min(_CHOICES, logits.shape[1]))
    chosen = tokens.gather(1, torch.multinomial(best.softmax(-1), 1))
    return torch.full_like(logits, -torch.inf).scatter_(1, chosen, 0.0)


def _continued(model: Any, ids: torch.Tensor, length: int) -> torch.Tensor:
    count = length - ids.shape[1]
    settings = {"do_sample": False, "num_beams": 1, "min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0}
    texts: torch.Tensor = model.generate(
        ids, attention_mask=torch.ones_like(ids), logits_processor=[_draw_token], **settings
    )
    return texts


class _Recording(Decoding):
    def __init__(self, calls: list[Arrays], model: Model, source: NDArray[Any] | None) -> None:
        self._calls = calls
        super().__init__(model, model._generator.record, source)

    def record(self, tokens: Sequence[int]) -> None:
        """Like `read`, but a text that takes a single call need not be run."""
        if len(tokens) > self._record["longest_call"] or self._record["is_chunked"]:
            self.read(tokens)
        else:
            self._calls.append(self._prepare(np.array([tokens], np.int64))[1])

    def _predict(self, function: Model, inputs: Arrays, state: State | None) -> Arrays:
        # States that a sample leaves out are zeros.
        self._calls.append(
            inputs | {name: array for name, array in (state._arrays if state else {}).items() if array.any()}
        )
        return super()._predict(function, inputs, state)


def _calls_for(model: Model, sample: Any) -> list[Arrays]:
    generator = model._generator
    encoder = generator.record["encoder"]
    is_speech = encoder is not None and encoder["input"] != "input_ids"
    given: NDArray[Any]
    if is_speech:
        given = generator.checked_audio(sample, None)
    else:
        ids = generator.tokenizer.encode(sample, False) if isinstance(sample, str) else np.ravel(sample)
        given = generator.checked_ids(ids[: generator.record["context"] - 1])
    calls: list[Arrays] = []
    decoding = _Recording(calls, model, None if encoder is None else given)
    first = len(calls)
    if encoder is None:
        decoding.record(given.tolist())
    else:
        source: dict[str, Any] = {"audio" if is_speech else "input_ids": given}
        answer = model.generate(
            **source,
            max_new_tokens=min(_LONGEST_ANSWER, generator.record["context"] // 2),
            stream=True,
        )
        written = list(answer)
        decoding.read([*(choices[0] for choices in generator.record["start"]), *getattr(answer, "tokens", written)])
    return calls[:first] + calls[first:][:: -max((len(calls) - first) // _MOST_CALLS_OF_A_TEXT, 1)]


def compressed(converted: Model, goal: Mapping[str, Any], samples: Sequence[Any], page: str) -> Model:
    if any(isinstance(sample, Mapping) for sample in samples):
        raise Error("each sample of a model that generates is a text, its ids, or audio")
    calls = [call for sample in samples for call in _calls_for(converted, sample)]
    converted._forget_sessions()
    small: Model = calibrated(converted, goal, calls, page)
    compression, report = small.report, converted.report
    assert report is not None
    small.report = replace(report, compression=compression, _text=f"{report}Then compressed:\n{compression}")  # type: ignore[arg-type]
    return small
