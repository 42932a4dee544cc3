"""Captures a module that multiplies by sparse matrices as one that has them dense, since no target has such a type."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from transom._core import Error
from transom._torch.capture import FlatModule

_MOST_ELEMENTS = 2**28


def is_sparse(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout != torch.strided and not value.is_nested


def _expect_small(shape: Any) -> None:
    if all(isinstance(size, int) for size in shape) and math.prod(shape) > _MOST_ELEMENTS:
        raise Error(f"a sparse matrix of {list(shape)} is too large to store whole; write its product with index_add")


def _from_coordinates(indices: Any, values: Any, size: Any = None, *, dtype: Any = None, **_: Any) -> torch.Tensor:
    """The keywords that are left out say where the tensor lives, and what is known of it."""
    if size is None:
        raise Error("give sparse_coo_tensor its size, which would otherwise depend on the indices")
    _expect_small(size)
    elements = torch.as_tensor(values, dtype=dtype)
    return elements.new_zeros(size).index_put(tuple(torch.as_tensor(indices).unbind()), elements, accumulate=True)


def _product(matrix: torch.Tensor, other: torch.Tensor, reduce: str = "sum") -> torch.Tensor:
    if reduce != "sum":
        raise Error(f"a sparse product with reduce={reduce!r} is not supported; write it with scatter_reduce")
    return torch.mm(matrix, other)


_DENSE_FORMS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["_sparse_mm", "spmm", "smm", "hspmm"], _product),
    **dict.fromkeys(["coalesce", "to_dense", "to_sparse", "to_sparse_coo", "to_sparse_csr"], lambda x: x),
    "_sparse_addmm": torch.addmm,
    "sparse_coo_tensor": _from_coordinates,
}


class _DenseForms(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _DENSE_FORMS.get(getattr(func, "__name__", ""), func)(*args, **(kwargs or {}))


@contextlib.contextmanager
def densified(module: FlatModule) -> Iterator[None]:
    places = (held for part in module.modules() for held in (part._buffers, part._parameters, vars(part)))
    found: list[tuple[Any, str, Any]] = [
        (held, name, value) for held in places for name, value in held.items() if is_sparse(value)
    ]
    try:
        for held, name, value in found:
            _expect_small(value.shape)
            dense = value.detach().to_dense()
            held[name] = torch.nn.Parameter(dense) if isinstance(value, torch.nn.Parameter) else dense
        with module.inside(_DenseForms()):
            yield
    finally:
        for held, name, value in found:
            held[name] = value
