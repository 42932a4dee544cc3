"""What PyTorch itself knows of an op: its parameters, and the types of its results."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from transom._core import Error
from transom._mil import types
from transom._mil.var import Var, to_var

# Stands for every flexible size when PyTorch is asked for a result's dtype and rank.
_ANY_SIZE = 8


@dataclass(frozen=True)
class Operand:
    name: str
    """Empty if it is given by position."""
    value: Var | list[Var | None] | None
    is_plain: bool
    """Whether it stands for Python numbers."""


@dataclass(frozen=True)
class Expected:
    dtype: str
    shape: list[int | None]


def bind(op: str, given: Sequence[Operand]) -> tuple[Any, list[Operand]]:
    """The overload that a call means, and an operand for each of its parameters. `op` is as in "aten::add"."""
    try:
        import torch
    except ImportError:
        schemas = []
    else:
        schemas = torch._C._jit_get_schemas_for_operator(op)
    if not schemas:
        raise Error(f"PyTorch does not know {op}; import the code that defines it, so that its parameters are known")
    fitting = [(schema, placed) for schema in schemas if (placed := _place(schema, given)) is not None]
    if not fitting:
        raise Error(f"the model's arguments fit no overload of {op} in this version of PyTorch")

    def misfits(candidate: tuple[Any, dict[str, Operand]]) -> int:
        schema, placed = candidate
        return sum(not _fits(placed[entry.name], entry.type) for entry in schema.arguments if entry.name in placed)

    schema, placed = min(fitting, key=misfits)
    return schema, [placed.get(entry.name) or _default(entry) for entry in schema.arguments]


def _place(schema: Any, given: Sequence[Operand]) -> dict[str, Operand] | None:
    names = [entry.name for entry in schema.arguments]
    if len(given) > len(names):
        return None
    placed = {operand.name or name: operand for operand, name in zip(given, names, strict=False)}
    is_whole = all(entry.name in placed or entry.has_default_value() for entry in schema.arguments)
    return placed if is_whole and placed.keys() <= set(names) else None


def _fits(operand: Operand, declared: Any) -> bool:
    kind, value = declared.kind(), operand.value
    if kind == "OptionalType":
        return value is None or _fits(operand, declared.getElementType())
    if not isinstance(value, Var):
        return value is not None and kind == "ListType" and "Tensor" in str(declared)
    if value.dtype is types.str:
        return kind in ("StringType", "DeviceObjType")
    if not operand.is_plain:
        return bool(kind == "TensorType")
    if value.rank > 0:
        return kind == "ListType" and "Tensor" not in str(declared)
    own = "BoolType" if types.is_bool(value.dtype) else "IntType" if types.is_int(value.dtype) else "FloatType"
    return kind in (own, "NumberType")


def _default(parameter: Any) -> Operand:
    value = parameter.default_value
    return Operand(parameter.name, None if value is None else to_var(value), True)


def expected_results(schema: Any, operands: Sequence[Operand]) -> list[Expected] | None:
    """The type of each tensor that PyTorch would return, if it can tell without data. Flexible sizes are None."""
    import torch

    is_fixed = True

    def stand_in(value: Var | list[Var | None] | None, is_plain: bool) -> Any:
        nonlocal is_fixed
        if not isinstance(value, Var):
            return None if value is None else [stand_in(item, False) for item in value]
        shape = [size if isinstance(size, int) else _ANY_SIZE for size in value.shape]
        is_fixed = is_fixed and tuple(shape) == value.shape
        if not is_plain and value.dtype is not types.str:
            return torch.empty(shape, dtype=getattr(torch, value._dtype), device="meta")
        if value.val is not None:
            return np.asarray(value.val).tolist()
        is_fixed = False
        sizes = value._value().sizes() or ["unknown"] * int(np.prod(shape))
        return np.array([s if isinstance(s, int) else _ANY_SIZE for s in sizes], value.dtype).reshape(shape).tolist()

    space, name = schema.name.split("::")
    try:
        overload = getattr(getattr(getattr(torch.ops, space), name), schema.overload_name or "default")
        pairs = [(entry, stand_in(x.value, x.is_plain)) for entry, x in zip(schema.arguments, operands, strict=True)]
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            results = overload(
                *(value for entry, value in pairs if not entry.kwarg_only),
                **{entry.name: value for entry, value in pairs if entry.kwarg_only},
            )
        return [
            Expected(str(tensor.dtype).removeprefix("torch."), [size if is_fixed else None for size in tensor.shape])
            for tensor in torch.utils._pytree.tree_leaves(results)
        ]
    except Exception:
        # The op has no meta kernel, needs data, or does not take the sizes that stand in.
        return None
