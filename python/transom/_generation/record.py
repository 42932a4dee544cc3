"""What a generating model's metadata says about driving it. docs/generating.md describes it for apps."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from transom._core import Error

RECORD_KEY = "transom.generation"
TOKENIZER_KEY = "transom.tokenizer"
VERSION = 1


class Encoder(TypedDict):
    input: Literal["input_ids", "audio"]
    longest: int
    sample_rate: int | None


class Record(TypedDict):
    version: int
    context: int
    vocabulary: int
    longest_call: int
    is_chunked: bool
    """Whether each call has `longest_call` tokens or one, and a source has its greatest length."""
    cache: Literal["states", "inputs"]
    empty_cache: dict[str, list[int]]
    """The shape of each input that is to be zeros in the first call."""
    encoder: Encoder | None
    start: list[list[int]]
    """The first tokens of an encoder's decoder. Where there are several, the model chooses."""
    languages: dict[str, int]
    first: int | None
    stop: list[int]
    suppress: list[int]
    suppress_first: list[int]
    chat_template: str | None
    special_tokens: dict[str, str]


def read_record(metadata: Mapping[str, str]) -> Record:
    if RECORD_KEY not in metadata:
        raise Error("this model does not generate; convert one that does with from_pretrained, or with hf:NAME")
    try:
        found: Any = json.loads(metadata[RECORD_KEY])
        if found["version"] != VERSION:
            raise Error(f"this model's {RECORD_KEY} has version {found['version']!r}; upgrade Transom to run it")
        record: Any = {key: found[key] for key in Record.__annotations__}
        _validate(record)
    except Error:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Error(f"this model's {RECORD_KEY} is damaged: {error!r}") from None
    return record  # type: ignore[no-any-return]


def _validate(record: Record) -> None:
    encoder = record["encoder"]
    counts = [record["context"], record["vocabulary"], record["longest_call"]]
    if encoder is not None:
        counts += encoder["longest"], encoder["sample_rate"] or 1, len(record["start"][0]) if record["start"] else 0
    lists = record["stop"], record["suppress"], record["suppress_first"], record["languages"].values(), *record["start"]
    tokens = [record["first"] or 0, *(token for listed in lists for token in listed)]
    if not all(type(number) is int for number in (*counts, *tokens)) or min(counts) < 1 or not all(record["start"]):
        raise ValueError("a count or a token is not a whole number, or is too small")
    if not all(0 <= token < record["vocabulary"] for token in tokens):
        raise ValueError("a token is outside the vocabulary")
