"""Converts the models of transformers, with no code for a single architecture."""

from __future__ import annotations

import os
from typing import Any

from transom._core import Error
from transom._generation.sampling import expect_count
from transom._model import Model
from transom._optional import optional_module


def from_pretrained(
    model: str | os.PathLike[str] | Any,
    *,
    context: int | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    **keywords: Any,
) -> Model:
    """Converts and verifies a model of transformers. One that generates can then `generate`.

    Args:
        model: A name on the Hugging Face hub, a folder, or a live model.
        context: The most tokens, prompt and output together. By default the model's own limit, up to 2048.
        tokenizer: By default, the one that is stored with the model.
        revision: The branch, tag or commit on the hub.
        trust_remote_code: Whether Python code that comes with the model may run.
        keywords: Those of `convert`. For a model that generates, none that describe inputs or outputs.
    """
    expect_count("context", context, 1)
    optional_module("torch", "from_pretrained", "pretrained")
    transformers = optional_module("transformers", "from_pretrained", "pretrained")
    if not hasattr(transformers, "exporters"):
        raise Error(f"from_pretrained needs transformers 5.27 or later, and this is {transformers.__version__}")
    from transom._pretrained.generating import convert_generating
    from transom._pretrained.loading import evaluating, load_pretrained
    from transom._pretrained.plain import convert_plain

    pretrained = load_pretrained(model, tokenizer, revision, trust_remote_code)
    with evaluating(pretrained.model):
        if not pretrained.model.can_generate():
            return convert_plain(pretrained, context, keywords)
        finish = convert_generating(pretrained, context, keywords)
    del pretrained
    return finish()
