"""Arrays in the form in which they cross into the core."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transom._core import Error

Packed = tuple[str, str, list[int], NDArray[np.uint8]]
Unpacked = tuple[str, str, list[int], bytearray]

# A cache is dozens of arrays for each token, and NumPy takes microseconds to name a dtype.
_DTYPE_NAMES = {np.dtype(name): name for name in ("float32", "float16", "int64", "int32")}


def pack(name: str, value: Any) -> Packed:
    """Takes anything that NumPy can read, and PyTorch tensors."""
    if type(value) is np.ndarray and value.dtype in _DTYPE_NAMES and value.flags.c_contiguous and value.size:
        return name, _DTYPE_NAMES[value.dtype], list(value.shape), np.frombuffer(value, np.uint8)
    if hasattr(value, "detach"):
        value = value.detach().cpu().resolve_conj().resolve_neg()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
        value = value.numpy()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Error(f"input {name!r} is not an array: {error}") from None
    if array.dtype.kind not in "biufc":
        raise Error(f"input {name!r} must be an array of numbers, not {type(value).__name__} of {array.dtype}")
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return name, native.dtype.name, list(array.shape), native.reshape(-1).view(np.uint8)


def pack_samples(examples: Any) -> list[Packed]:
    """Takes a dict by name, a tuple by position, one array, or None."""
    if isinstance(examples, Mapping):
        return [pack(str(name), value) for name, value in examples.items()]
    values = () if examples is None else examples if isinstance(examples, (tuple, list)) else [examples]
    return [pack("", value) for value in values]


def listed_samples(samples: Any) -> list[Any]:
    # An array or a dict can be iterated too, but is one sample.
    if samples is not None and (isinstance(samples, (str, Mapping)) or hasattr(samples, "shape")):
        raise Error("samples must be a list, of which each entry is what example_inputs takes")
    try:
        return [] if samples is None else list(samples)
    except TypeError:
        raise Error(f"samples must be a list, not {type(samples).__name__}") from None


def unpack(dtype: str, shape: list[int], contents: bytearray) -> NDArray[Any]:
    return np.frombuffer(contents, dtype).reshape(shape)
