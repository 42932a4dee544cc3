"""Spells the ops of a backward pass as ordinary ones.

PyTorch has such a form for most. Of the others, pooling by averages, resizing and padding are linear along each axis by
itself. The op applied to an identity gives that axis's matrix, and the gradient is the product with its transpose.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table

from transom._core import Error

aten = torch.ops.aten
Form = Callable[..., Any]
# Takes a setting for each axis and a neutral one, which it puts on all axes but the one at hand.
Only = Callable[[Sequence[Any], Any], list[Any]]


def _convolution(gradient: Any, x: Any, weight: Any, _: Any, stride: Any, padding: Any, *rest: Any) -> Any:
    dilation, is_transposed, _, groups, wanted = rest
    if any(wanted[1:]):
        raise Error("the gradient of a convolution can be taken by its input, but not by its weights")
    if is_transposed:
        return aten.convolution(gradient, weight, None, stride, padding, dilation, False, [0], groups), None, None
    axes = zip(x.shape[2:], gradient.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    unread = [size + 2 * p - (count - 1) * s - (k - 1) * d - 1 for size, count, k, s, p, d in axes]
    return aten.convolution(gradient, weight, None, stride, padding, dilation, True, unread, groups), None, None


def _max_pool(rank: int, gradient: Any, x: Any, *rest: Any) -> Any:
    zeros, indices, values = (tensor.flatten(-rank) for tensor in (torch.zeros_like(x), rest[-1], gradient))
    return zeros.scatter_add(-1, indices, values).view_as(x)


def _only(rank: int, axis: int, values: Sequence[Any], neutral: Any) -> list[Any]:
    return [values[axis % len(values)] if other == axis else neutral for other in range(rank)]


def _transposed(gradient: Any, sizes: Sequence[Any], forward: Callable[[Any, Only], Any]) -> Any:
    rank = len(sizes)
    for axis, size in enumerate(sizes):
        only = functools.partial(_only, rank, axis)
        identity = torch.eye(size, dtype=gradient.dtype).reshape(size, 1, *only(sizes, 1))
        matrix = forward(identity, only).flatten(1)
        gradient = (gradient.movedim(axis - rank, -1) @ matrix.T).movedim(-1, axis - rank)
    return gradient


def _average_pool(op: Any, rank: int, gradient: Any, x: Any, kernel: Any, stride: Any, padding: Any, *rest: Any) -> Any:
    ceil_mode, counts_padding, divisor = rest

    def forward(identity: Any, only: Only) -> Any:
        window = only(kernel, 1), only(stride or kernel, 1), only(padding, 0)
        return op(identity, *window, ceil_mode, counts_padding, 1 if divisor else None)

    return _transposed(gradient, x.shape[-rank:], forward) / (divisor or 1)


def _adaptive_pool(op: Any, rank: int, gradient: Any, x: Any) -> Any:
    return _transposed(gradient, x.shape[-rank:], lambda identity, only: op(identity, only(gradient.shape[-rank:], 1)))


def _resize(op: Any, rank: int, gradient: Any, sizes: Any, input_shape: Any, *rest: Any) -> Any:
    """`rest` holds `align_corners` if the op has that, and then the scales that were given."""
    flags = [value for value in rest if isinstance(value, bool)]
    scales = [*rest[len(flags) :], *[None] * rank][:rank]
    return _transposed(
        gradient, input_shape[2:], lambda identity, only: op(identity, only(sizes, 1), *flags, *only(scales, None))
    )


def _replication_pad(op: Any, rank: int, gradient: Any, x: Any, padding: Any) -> Any:
    pairs = [padding[2 * index : 2 * index + 2] for index in reversed(range(rank))]

    def forward(identity: Any, only: Only) -> Any:
        return op(identity, [side for pair in reversed(only(pairs, (0, 0))) for side in pair])

    return _transposed(gradient, x.shape[-rank:], forward)


def _shrink(gradient: Any, x: Any, limit: Any) -> Any:
    return torch.where(x.abs() <= limit, 0, gradient)


_LINEAR_OPS: list[tuple[Form, str, tuple[int, ...]]] = [
    (_average_pool, "avg_pool{}d", (2, 3)),
    (_adaptive_pool, "_adaptive_avg_pool{}d", (2, 3)),
    (_replication_pad, "replication_pad{}d", (1, 2, 3)),
    (_resize, "upsample_nearest{}d", (1, 2, 3)),
    (_resize, "_upsample_nearest_exact{}d", (1, 2, 3)),
    (_resize, "upsample_linear{}d", (1,)),
    (_resize, "upsample_bilinear{}d", (2,)),
    (_resize, "upsample_trilinear{}d", (3,)),
    (_resize, "upsample_bicubic{}d", (2,)),
    (_resize, "_upsample_bilinear{}d_aa", (2,)),
    (_resize, "_upsample_bicubic{}d_aa", (2,)),
]


@functools.cache
def backward_forms() -> dict[Any, Form]:
    forms: dict[Any, Form] = {op: form for op, form in decomposition_table.items() if "backward" in str(op)}

    def define(name: str, form: Form) -> None:
        forms[getattr(aten, f"{name}_backward").default] = form

    define("convolution", _convolution)
    define("hardshrink", _shrink)
    define("softshrink", _shrink)
    for rank in (2, 3):
        define(f"max_pool{rank}d_with_indices", functools.partial(_max_pool, rank))
        define(f"adaptive_max_pool{rank}d", functools.partial(_max_pool, rank))
    for form, pattern, ranks in _LINEAR_OPS:
        for rank in ranks:
            name = pattern.format(rank)
            define(name, functools.partial(form, getattr(aten, name).default, rank))
    return forms
