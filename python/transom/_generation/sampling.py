"""Chooses a token from logits."""

from __future__ import annotations

import math
import numbers

import numpy as np
from numpy.typing import NDArray

from transom._core import Error


class Sampler:
    """Greedy without a temperature."""

    def __init__(self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        if temperature is not None and not (isinstance(temperature, numbers.Real) and 0 <= temperature < math.inf):
            raise Error(f"temperature must be 0 or more, not {temperature!r}")
        if top_p is not None and not (isinstance(top_p, numbers.Real) and 0 < top_p <= 1):
            raise Error(f"top_p must be above 0 and at most 1, not {top_p!r}")
        expect_count("top_k", top_k, 1)
        expect_count("seed", seed, 0)
        if temperature is None and (top_k, top_p, seed) != (None, None, None):
            raise Error("top_k, top_p and seed only apply to sampling; give a temperature too")
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._generator = np.random.default_rng(seed)

    def choose(self, logits: NDArray[np.float32]) -> int:
        if not np.isfinite(logits.max()):
            raise Error("the model's logits are not finite; convert it with fp32 precision")
        if not self._temperature:
            return int(logits.argmax())
        order = np.argsort(-logits, kind="stable")[: self._top_k]
        weights = np.exp((logits[order].astype(np.float64) - logits.max()) / self._temperature)
        if self._top_p is not None:
            weights = weights[: np.searchsorted(np.cumsum(weights), self._top_p * weights.sum()) + 1]
        return int(order[self._generator.choice(len(weights), p=weights / weights.sum())])


def expect_count(name: str, value: object, least: int) -> None:
    if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise Error(f"{name} must be a whole number of at least {least}, not {value!r}")
