"""Makes a live model draw the numbers that verification gives to the converted one.

Each of PyTorch's random ops runs as usual, which settles the type and the shape of its result. That result is then
overwritten, by the formula that `src/compose/random.cpp` builds for the op.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from transom import _core
from transom._arrays import unpack
from transom._core import Error

Named = dict[str, Any]
T = TypeVar("T")

_BELOW_ONE = 1 - 2**-22
_GAMMA_CANDIDATES = 6
_MOST_DRAWS = 20_000
_UNLIKELY_SEED = 0x5EED_0F_7E57


def _pinned(shape: Sequence[int], *, is_normal: bool = False) -> torch.Tensor:
    return torch.from_numpy(unpack(*_core.pinned_draws(is_normal, list(shape))[0][1:]))


def _float(value: Any) -> torch.Tensor:
    return torch.as_tensor(value, dtype=torch.float32, device="cpu")


def _in_parts(like: torch.Tensor, gain: float, draw: Callable[[Sequence[int]], torch.Tensor]) -> torch.Tensor:
    return torch.view_as_complex(draw([*like.shape, 2]) * gain) if like.is_complex() else draw(like.shape)


def _uniform(like: torch.Tensor, given: Named) -> torch.Tensor:
    low, high = _float(given.get("from", 0)), _float(given.get("to", 1))
    return _in_parts(like, 1, lambda shape: _pinned(shape) * (high - low) + low)


def _normal(like: torch.Tensor, given: Named) -> torch.Tensor:
    mean, deviation = _float(given.get("mean", 0)), _float(given.get("std", 1))
    return _in_parts(like, math.sqrt(0.5), lambda shape: _pinned(shape, is_normal=True) * deviation + mean)


def _waiting_times(shape: Sequence[int]) -> torch.Tensor:
    return -(_pinned(shape) * _BELOW_ONE).clamp(min=2**-25).log()


def _gamma(like: torch.Tensor, given: Named) -> torch.Tensor:
    alpha, shape = _float(given["self"]), [_GAMMA_CANDIDATES, *like.shape]
    d, x = alpha + 2 / 3, _pinned(shape, is_normal=True)
    cube = (x / (9 * d).sqrt() + 1).clamp(min=2**-20) ** 3
    passes = -_waiting_times(shape) < x * x / 2 + d * (1 - cube + cube.log())
    chosen = cube.gather(0, passes.int().argmax(0, keepdim=True))[0]
    return (chosen * d * (-_waiting_times(like.shape) / alpha).exp()).clamp(min=torch.finfo(torch.float32).tiny)


def _dirichlet(like: torch.Tensor, given: Named) -> torch.Tensor:
    parts = _gamma(like, given)
    return parts / parts.sum(-1, keepdim=True)


def _cauchy(like: torch.Tensor, given: Named) -> torch.Tensor:
    return _uniform(like, {"from": -1.5707963, "to": 1.5707963}).tan() * float(given["sigma"]) + float(given["median"])


def _bernoulli(like: torch.Tensor, given: Named) -> torch.Tensor:
    return _pinned(like.shape) * _BELOW_ONE < _float(given["p"] if "p" in given else given["self"])


def _integers(like: torch.Tensor, given: Named) -> torch.Tensor:
    low, high = (
        int(given["low"] if "low" in given else given.get("from", 0)),
        int(given["high"] if "high" in given else given["to"]),
    )
    return (_pinned(like.shape) * _BELOW_ONE * (high - low)).floor().long() + low


def _multinomial(like: torch.Tensor, given: Named) -> torch.Tensor:
    weights, count = _float(given["self"]), given["num_samples"]
    if count > 1 and not given["replacement"]:
        return (weights / _waiting_times(weights.shape)).argsort(descending=True, stable=True)[..., :count]
    sums = weights.cumsum(-1)
    return torch.searchsorted(sums, _pinned(like.shape) * _BELOW_ONE * sums[..., -1:], right=True)


_FORMULAS: dict[str, Callable[[torch.Tensor, Named], torch.Tensor]] = {
    **dict.fromkeys(["rand", "rand_like", "uniform"], _uniform),
    **dict.fromkeys(["randn", "randn_like", "normal", "normal_functional"], _normal),
    **dict.fromkeys(["randint", "randint_like", "random"], _integers),
    "log_normal": lambda like, given: _normal(like, given).exp(),
    "exponential": lambda like, given: _waiting_times(like.shape) / given["lambd"],
    "geometric": lambda like, given: (_waiting_times(like.shape) / -math.log1p(-given["p"])).ceil(),
    "cauchy": _cauchy,
    "_standard_gamma": _gamma,
    "_sample_dirichlet": _dirichlet,
    "bernoulli": _bernoulli,
    "randperm": lambda like, given: _pinned(like.shape).argsort(stable=True),
    "multinomial": _multinomial,
}


def _by_name(op: Any, args: Sequence[Any], kwargs: Named) -> Named:
    parameters = op._schema.arguments
    defaults = {p.name: p.default_value for p in parameters if p.has_default_value()}
    return defaults | dict(zip((p.name for p in parameters), args, strict=False)) | kwargs


class _PinnedDraws(TorchDispatchMode):
    _count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        name, given = func.overloadpacket.__name__.rstrip("_"), _by_name(func, args, kwargs)
        self._count += 1
        if self._count > _MOST_DRAWS:
            raise Error("the model draws until it likes the numbers, and in verification they are always the same")
        if name in _FORMULAS:
            result = func(*args, **kwargs)
            return result.copy_(_FORMULAS[name](result, given))
        if name == "native_dropout" and given["train"] is not False:
            x, kept = given["input"], 1 - given["p"]
            mask = _bernoulli(x, {"p": kept}).to(x.device)
            return x * mask * (kept and 1 / kept), mask
        with self:
            result = func.decompose(*args, **kwargs)
        return func(*args, **kwargs) if result is NotImplemented else result


class Draws:
    """Runs the calls of one model. Watching every op is slow, so that only starts once a call has drawn."""

    def __init__(self) -> None:
        self._has_drawn = False

    def pinned(self, call: Callable[[], T]) -> T:
        """`call` may run twice. PyTorch's generator is left as it was."""
        with torch.random.fork_rng(devices=[]):
            before = torch.default_generator.manual_seed(_UNLIKELY_SEED).get_state()
            if not self._has_drawn:
                result = call()
                if torch.equal(before, torch.get_rng_state()):
                    return result
                if (seed := torch.initial_seed()) != _UNLIKELY_SEED:
                    if torch.equal(torch.Generator().manual_seed(seed).get_state(), torch.get_rng_state()):
                        return result
                    raise Error(
                        "the model sets the seed before it draws, and no other runtime has PyTorch's generator; keep "
                        "those numbers in a buffer"
                    )
                self._has_drawn = True
            with _PinnedDraws():  # type: ignore[no-untyped-call]
                return call()
