"""MIL's element types. They are NumPy's, so either serves wherever a dtype is asked for."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from transom._core import Error

fp16, fp32, fp64 = np.float16, np.float32, np.float64
int8, int16, int32, int64 = np.int8, np.int16, np.int32, np.int64
uint8, uint16, uint32, uint64 = np.uint8, np.uint16, np.uint32, np.uint64
complex64, complex128 = np.complex64, np.complex128
bool, str = np.bool_, np.str_
float, double = fp32, fp64


def nptype_from_builtin(dtype: Any) -> type[np.generic]:
    try:
        scalar: type[np.generic] = np.dtype(dtype).type
    except TypeError:
        raise Error(f"{dtype!r} is not a dtype") from None
    return scalar


numpy_type_to_builtin_type = nptype_from_builtin


def builtin_to_string(dtype: Any) -> builtins.str:
    """The name that `mb.cast` takes, such as "fp32"."""
    known = np.dtype(nptype_from_builtin(dtype))
    return "string" if known.kind == "U" else known.name.replace("float", "fp")


def string_to_builtin(name: builtins.str) -> type[np.generic]:
    return nptype_from_builtin("str" if name == "string" else name.replace("fp", "float"))


def is_float(dtype: Any) -> builtins.bool:
    return issubclass(nptype_from_builtin(dtype), np.floating)


def is_int(dtype: Any) -> builtins.bool:
    return issubclass(nptype_from_builtin(dtype), np.integer)


def is_bool(dtype: Any) -> builtins.bool:
    return nptype_from_builtin(dtype) is bool
