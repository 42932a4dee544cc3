"""The metadata with which a file generates by itself."""

from __future__ import annotations

import json
from typing import Any

from transom._core import Error
from transom._generation.record import RECORD_KEY, TOKENIZER_KEY, VERSION, Encoder, Record
from transom._generation.text import Tokenizer
from transom._pretrained.interface import Plan

_TRIED_PROMPT = "Why is the sky blue?  Ça dépend, 先生."


def describe(plan: Plan, tokenizer: Any, sample_rate: int | None, empty_cache: dict[str, list[int]]) -> dict[str, str]:
    """Without an `empty_cache`, the cache is a state."""
    network, config = plan.network, plan.network.model.generation_config
    encoder: Encoder | None = None
    if network.front_end is not None:
        encoder = {"input": "audio", "longest": network.front_end.length, "sample_rate": sample_rate}
    elif network.cross_layout is not None:
        encoder = {"input": "input_ids", "longest": plan.context, "sample_rate": None}
    languages = {mark.strip("<|>"): token for mark, token in (getattr(config, "lang_to_id", None) or {}).items()}
    template = getattr(tokenizer, "chat_template", None)
    record: Record = {
        "version": VERSION,
        "context": plan.context,
        "vocabulary": network.vocabulary,
        "longest_call": plan.longest_call,
        "is_chunked": plan.is_chunked,
        "cache": "inputs" if empty_cache else "states",
        "empty_cache": empty_cache,
        "encoder": encoder,
        "start": _start(network.model, languages) if encoder else [],
        "languages": languages,
        "first": config.forced_bos_token_id if encoder else None,
        "stop": _tokens(config.eos_token_id, network.vocabulary),
        "suppress": _tokens(config.suppress_tokens, network.vocabulary),
        "suppress_first": _tokens(config.begin_suppress_tokens, network.vocabulary),
        "chat_template": template.get("default") if isinstance(template, dict) else template,
        "special_tokens": dict(getattr(tokenizer, "special_tokens_map", {})),
    }
    metadata = {RECORD_KEY: json.dumps(record)}
    if hasattr(tokenizer, "backend_tokenizer"):
        metadata[TOKENIZER_KEY] = tokenizer.backend_tokenizer.to_str()
        _expect_same_tokens(Tokenizer(metadata, record), tokenizer, record)
    return metadata


def _tokens(given: Any, vocabulary: int) -> list[int]:
    listed = [] if given is None else [given] if isinstance(given, int) else given
    return [int(token) for token in listed if 0 <= token < vocabulary]


def _start(model: Any, languages: dict[str, int]) -> list[list[int]]:
    config = model.generation_config
    candidates = (
        config.decoder_start_token_id,
        getattr(model.config, "decoder_start_token_id", None),
        config.bos_token_id,
    )
    first = next((token for token in candidates if token is not None), None)
    if first is None:
        raise Error("the model does not say how its decoder starts; set generation_config.decoder_start_token_id")
    start = [[first]]
    if languages:
        start += sorted(languages.values()), [config.task_to_id["transcribe"]]
    if (no_timestamps := getattr(config, "no_timestamps_token_id", None)) is not None:
        start.append([no_timestamps])
    return start


def _expect_same_tokens(ours: Tokenizer, theirs: Any, record: Record) -> None:
    if record["encoder"] is not None and record["encoder"]["input"] == "audio":
        return
    expected = {False: theirs(_TRIED_PROMPT)["input_ids"]}
    if record["chat_template"] is not None:
        messages = [{"role": "user", "content": _TRIED_PROMPT}]
        expected[True] = theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    for chat, tokens in expected.items():
        if ours.encode(_TRIED_PROMPT, chat) != tokens:
            part = "chat template" if chat else "tokenizer.json"
            raise Error(
                f"the {type(theirs).__name__} gives other tokens than its {part} alone, so the file could not "
                "tokenize; pass a plain PreTrainedTokenizerFast as tokenizer="
            )
