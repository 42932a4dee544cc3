"""Finds a model, with what prepares its inputs."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors

from transom._core import Error
from transom._torch.running import summary

_USUAL_CONTEXT = 2048
_POSITION_LIMITS = ("max_position_embeddings", "max_target_positions", "max_seq_len", "n_positions")


@dataclass(frozen=True)
class Pretrained:
    model: Any
    given_tokenizer: Any
    options: dict[str, Any]
    """For each of transformers' `from_pretrained`."""

    def _stored(self, kind: Any, *marks: str) -> Any:
        """What `kind` loads from the model's own place, if one of the files in `marks` is there."""
        name = self.model.name_or_path
        if not name or (_is_path(name) and not Path(name).is_dir()):
            return None
        where = {"revision": self.options["revision"], "_raise_exceptions_for_missing_entries": False}
        with _explained(name):
            is_there = any(transformers.utils.cached_file(name, mark, **where) for mark in marks)
            return kind.from_pretrained(name, **self.options) if is_there else None

    def tokenizer(self) -> Any:
        if self.given_tokenizer is not None:
            return self.given_tokenizer
        marks = "tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt"
        return self._stored(transformers.AutoTokenizer, *marks)

    def preprocessor(self, kind: Any) -> Any:
        found = self._stored(kind, "preprocessor_config.json", "processor_config.json")
        if found is None:
            raise Error("the model has no preprocessor_config.json, which says how its input is prepared; use convert")
        return found

    def context(self, asked: int | None, own_limit: int | None = None) -> int:
        config = self.model.config.get_text_config(decoder=True)
        limits = [getattr(config, name, None) for name in _POSITION_LIMITS]
        limit = min((value for value in (*limits, own_limit) if isinstance(value, int) and value > 0), default=None)
        if asked is None:
            return min(limit or _USUAL_CONTEXT, _USUAL_CONTEXT)
        if limit is not None and asked > limit:
            raise Error(f"the context cannot be {asked}, since the model has only {limit} positions")
        return int(asked)


def load_pretrained(given: Any, tokenizer: Any, revision: str | None, trust_remote_code: bool) -> Pretrained:
    # With None, transformers would ask on the terminal.
    options = {"revision": revision, "trust_remote_code": trust_remote_code is True}
    if tokenizer is not None and not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise Error(f"tokenizer must be a tokenizer of transformers, not a {type(tokenizer).__name__}")
    if isinstance(given, (str, os.PathLike)):
        name = os.path.expanduser(os.fspath(given).removeprefix("hf:"))  # noqa: PTH111 (a Path would drop "./")
        return Pretrained(_load(name, options), tokenizer, options)
    if not isinstance(given, transformers.PreTrainedModel):
        raise Error(f"from_pretrained takes a name, a folder or a model of transformers, not a {type(given).__name__}")
    if any(weight.dtype != torch.float32 or weight.device.type != "cpu" for weight in given.parameters()):
        given = copy.deepcopy(given).to("cpu", torch.float32)
    return Pretrained(given, tokenizer, options)


def _is_path(name: str) -> bool:
    return Path(name).exists() or name.startswith((".", "/")) or name.count("/") > 1


def _load(name: str, options: dict[str, Any]) -> Any:
    if _is_path(name) and not Path(name).is_dir():
        raise Error(f"{name} is not a folder, and not a name on the hub like 'owner/model'")
    with _explained(name):
        config = transformers.AutoConfig.from_pretrained(name, **options)
        if getattr(config, "quantization_config", None):
            raise Error(f"{name} is quantized; convert the model that it was made from, and compress the result")
        loaded, found = _model_class(config).from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True, **options
        )
    # transformers fills these with random numbers.
    if missing := sorted(key for key in found["missing_keys"] if not key.endswith("masked_spec_embed")):
        raise Error(f"{name} lacks the weights {', '.join(missing[:3])}; load the class that it has, and pass that")
    return loaded


def _model_class(config: Any) -> Any:
    """The class that saved the weights."""
    architecture = next(iter(config.architectures or ()), "")
    for automatic, place in (getattr(config, "auto_map", None) or {}).items():
        if str(place).endswith(f".{architecture}") and not hasattr(transformers, architecture):
            return getattr(transformers, automatic)
    return getattr(transformers, architecture, transformers.AutoModel)


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    was_shown = transformers.logging.is_progress_bar_enabled()
    if was_shown and not os.isatty(2):
        transformers.logging.disable_progress_bar()
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise Error(f"cannot load {name}: {_cause(error)}") from error
    finally:
        if was_shown:
            transformers.logging.enable_progress_bar()


def _cause(error: BaseException) -> str:
    if "trust_remote_code" in str(error):
        return (
            "it needs its own Python code to run; if you trust that, pass trust_remote_code=True or --trust-remote-code"
        )
    link: BaseException | None = error
    while link is not None:
        status = getattr(getattr(link, "response", None), "status_code", None)
        if isinstance(link, hub_errors.GatedRepoError):
            return "it is gated; accept its terms on the hub, and log in with `hf auth login`"
        if isinstance(link, hub_errors.RevisionNotFoundError):
            return "it has no such revision"
        if isinstance(link, hub_errors.RepositoryNotFoundError) or status in (401, 403):
            return (
                "the hub has no such model, or none that you may read; check the name, or log in with `hf auth login`"
            )
        link = link.__cause__ or link.__context__
    return summary(error)


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, was_training in modes.items():
            module.training = was_training
