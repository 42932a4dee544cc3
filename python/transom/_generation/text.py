"""Text to tokens and back, with the tokenizer and the chat template that a file holds."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from transom._core import Error
from transom._generation.record import TOKENIZER_KEY, Record
from transom._optional import optional_module

Messages = Sequence[Mapping[str, Any]]


class Tokenizer:
    def __init__(self, metadata: Mapping[str, str], record: Record) -> None:
        if TOKENIZER_KEY not in metadata:
            raise Error("this model has no tokenizer; pass input_ids=, or convert it again with tokenizer=")
        tokenizers = optional_module("tokenizers", "generating text", "generate")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(metadata[TOKENIZER_KEY])
        except Exception as error:
            raise Error(f"this model's tokenizer cannot be read: {error}") from None
        # A tokenizer keeps the settings of its last use.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._record = record

    def encode(self, prompt: str | Messages, chat: bool | None) -> list[int]:
        if isinstance(prompt, str):
            if not (self._record["chat_template"] is not None if chat is None else chat):
                return self._ids(prompt, adds_marks=True)
            return self.encode([{"role": "user", "content": prompt}], True)
        if not isinstance(prompt, Sequence) or not all(isinstance(message, Mapping) for message in prompt):
            raise Error("a prompt is a string or a list of messages; pass tokens as input_ids=")
        if chat is not None and not chat:
            raise Error("with chat=False, the prompt has to be a string")
        messages: Any = prompt
        return self._ids(render_chat(self._record, messages), adds_marks=False)

    def _ids(self, text: str, *, adds_marks: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeError:
            raise Error("the prompt is not valid Unicode") from None
        return list(self._tokenizer.encode(text, add_special_tokens=adds_marks).ids)

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))


class TextStream(Iterator[str]):
    """The pieces of a text, as it is generated. `tokens` has the ids so far."""

    def __init__(self, tokenizer: Tokenizer, tokens: Iterable[int], prompt: Sequence[int]) -> None:
        self.tokens: list[int] = []
        # The spaces around a token depend on those before it.
        before = list(prompt[-4:])
        self._pieces = self._grow(lambda: tokenizer.decode(before + self.tokens), tokens)

    def __next__(self) -> str:
        return next(self._pieces)

    def _grow(self, text: Callable[[], str], tokens: Iterable[int]) -> Iterator[str]:
        shown = len(text())
        for token in tokens:
            self.tokens.append(token)
            # A token may hold only a part of a character.
            if piece := text().rstrip("\ufffd")[shown:]:
                shown += len(piece)
                yield piece
        if rest := text()[shown:]:
            yield rest


def render_chat(record: Record, messages: Messages) -> str:
    """The template comes from a file, so it runs in Jinja's sandbox, with the names that transformers gives it."""
    if record["chat_template"] is None:
        raise Error("this model has no chat template; give it plain text")
    sandbox = optional_module("jinja2.sandbox", "a chat template", "generate")

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals.update(raise_exception=refuse, strftime_now=lambda form: datetime.datetime.now().strftime(form))
    # These blocks only mark the assistant's words, for training.
    template = re.sub(r"(\{%-?\s*)generation(?=\s*-?%\})", r"\1if true", record["chat_template"])
    template = re.sub(r"(\{%-?\s*)endgeneration(?=\s*-?%\})", r"\1endif", template)
    names = {**record["special_tokens"], "tools": None, "documents": None, "add_generation_prompt": True}
    try:
        return str(environment.from_string(template).render(messages=messages, **names))
    except Exception as error:
        raise Error(f"the model's chat template fails on these messages: {error}") from None
