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
_MOST_CALLS_OF_A_TEXT = 2
_REQUEST = "Write a few paragraphs about anything you like."


def own_samples(plan: Plan, tokenizer: Any, tokens: Tokens) -> list[Any]:
    """Text that the model writes itself is like what it was trained on. Nothing can stand in for speech."""
    if plan.network.front_end is not None:
        return []
    longest = min(_LONGEST_OWN_TEXT, plan.context)
    if plan.network.cross_layout is not None:
        return [tokens.text(min(24, longest), start)[0].tolist() for start in range(0, 240, 8)]
    prompts = [torch.cat([tokens.text(4, 3 * number) for number in range(_OWN_TEXTS)])]
    if getattr(tokenizer, "chat_template", None):
        request = tokenizer.apply_chat_template([{"role": "user", "content": _REQUEST}], add_generation_prompt=True)[
            "input_ids"
        ]
        if len(request) < longest // 2:
            prompts = [prompts[0][: -_OWN_TEXTS // 4], torch.tensor([request] * (_OWN_TEXTS // 4))]
    texts = []
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for ids in prompts:
            count = longest - ids.shape[1]
            settings = {
                "do_sample": True,
                "num_beams": 1,
                "min_new_tokens": count,
                "max_new_tokens": count,
                "pad_token_id": 0,
            }
            texts += plan.network.model.generate(ids, attention_mask=torch.ones_like(ids), **settings).tolist()
    # Some files only give the logits after the last token, so the texts end in different places.
    return [text[: longest - number * longest // (2 * len(texts))] for number, text in enumerate(texts)]


class _Recording(Decoding):
    def __init__(self, calls: list[Arrays], model: Model, source: NDArray[Any] | None) -> None:
        self._calls = calls
        super().__init__(model, model._generator.record, source)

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
        decoding.read(given.tolist())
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
