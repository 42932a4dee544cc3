"""Each function loads SmolLM2-135M, and returns a function that takes one step of the work that is named."""

import functools
import itertools
import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import Result, thread_count
from benchmarks.runtimes import Step, expect_close, onnx_runtime_session

Arrays = dict[str, Any]
Run = Callable[[Arrays], list[Any]]

PROMPT_TOKENS, NEW_TOKENS = 32, 64
PASTS = [f"past_key_values.{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]
# A cache grows by this many tokens before it starts again, so no length comes twice in a short while.
_GROWTH = 32


def _feed(ids: Any, cache: list[Any]) -> Arrays:
    start, end = cache[0].shape[2], cache[0].shape[2] + ids.shape[1]
    plain = {
        "input_ids": ids,
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end)[None],
    }
    return plain | dict(zip(PASTS, cache, strict=True))


def _cache(length: int) -> list[Any]:
    return [np.random.default_rng(0).standard_normal((1, 3, length, 64), np.float32)] * len(PASTS)


def _tokens(count: int) -> Any:
    return np.random.default_rng(0).integers(100, 40000, (1, count))


def _step(run: Run, path: Path, work: str) -> Step:
    """`work` is "prompt", "generate", or the length of a cache. The first contestant's logits judge the others'."""
    logits, expected = run(_feed(_tokens(2), _cache(3)))[0], path.with_suffix(".npy")
    expect_close(logits, np.load(expected)) if expected.exists() else np.save(expected, logits)
    # The file takes no empty cache, so a prompt follows one token.
    if work == "prompt":
        return functools.partial(run, _feed(_tokens(128), _cache(1)))

    def generate() -> None:
        ids, cache = _tokens(PROMPT_TOKENS - 1), _cache(1)
        for _ in range(NEW_TOKENS):
            logits, *cache = run(_feed(ids, cache))
            ids = logits[:, -1:].argmax(-1)

    if work == "generate":
        return generate
    cache: list[Any] = []
    ids, steps = _tokens(1), itertools.count()

    def decode() -> None:
        nonlocal cache
        _, *cache = run(_feed(ids, cache if next(steps) % _GROWTH else _cache(int(work))))

    return decode


def in_onnx_runtime(path: Path, work: Path) -> Step:
    session = onnx_runtime_session(path)
    return _step(lambda feed: session.run(None, feed), path, work.name)


def in_transom(path: Path, work: Path) -> Step:
    import transom

    model = transom.load(path)
    if path.suffix == ".onnx":
        return _step(lambda feed: list(model.predict(feed).values()), path, work.name)

    def generate() -> None:
        if len(model.generate(input_ids=_tokens(PROMPT_TOKENS), max_new_tokens=NEW_TOKENS)) < NEW_TOKENS:
            raise ValueError("it stopped early")

    generate()
    return generate


def in_llama_cpp(path: Path) -> Result:
    """Its own benchmark does the same work, without choosing tokens."""
    work = ["-p", "0", "-n", "0", "-pg", f"{PROMPT_TOKENS},{NEW_TOKENS - 1}"]
    command = ["llama-bench", "-m", str(path), "-t", str(thread_count()), "-o", "json", *work]
    (found,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {"seconds": float(np.median(found["samples_ns"])) / 1e9, "build": found["build_number"]}
