"""The types of tensors, and the ONNX messages that declare a tensor or hold one."""

import math
import operator
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transom._core import Error
from transom.popart._messages import Message, TensorProto, ValueInfoProto

Array = NDArray[Any]


class DataType(Enum):
    """The values are ONNX's."""

    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15


_NUMPY_NAMES: dict[DataType, str] = {kind: kind.name.lower() for kind in DataType if kind is not DataType.UNDEFINED}
_NUMPY_NAMES |= {DataType.FLOAT: "float32", DataType.DOUBLE: "float64"}
_BY_NAME = {name: kind for kind, numpy_name in _NUMPY_NAMES.items() for name in (kind.name.lower(), numpy_name)}


def data_type(given: Any) -> DataType:
    """Takes a name such as "FLOAT", a NumPy dtype or a DataType."""
    name = given.name if isinstance(given, DataType) else given if isinstance(given, str) else np.dtype(given).name
    if name.lower() not in _BY_NAME:
        raise Error(f"{name} is not among the data types: {', '.join(kind.name for kind in _NUMPY_NAMES)}")
    return _BY_NAME[name.lower()]


class TensorInfo:
    """`TensorInfo(array)`, or `TensorInfo("FLOAT", shape)`."""

    def __init__(self, dataType: Any, shape: Sequence[int] | None = None) -> None:
        if shape is None:
            if not isinstance(dataType, (np.ndarray, np.generic)):
                raise TypeError(f"TensorInfo takes an array, or a data type and a shape, not {dataType!r}")
            dataType, shape = dataType.dtype, dataType.shape
        self._type = data_type(dataType)
        self._shape = [operator.index(size) for size in shape]
        if any(size < 0 for size in self._shape):
            raise Error(f"the shape {self._shape} has a negative size")

    def shape(self) -> list[int]:
        return list(self._shape)

    def nelms(self) -> int:
        return math.prod(self._shape)

    def dataType(self) -> DataType:
        return self._type

    def data_type(self) -> str:
        return self._type.name

    def data_type_lcase(self) -> str:
        """NumPy's name for the type."""
        return _NUMPY_NAMES[self._type]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and (self._type, self._shape) == (other._type, other._shape)

    def __repr__(self) -> str:
        return f'TensorInfo("{self._type.name}", {self._shape})'


def declaration(name: str, info: TensorInfo | None = None) -> Message:
    if info is None:
        return ValueInfoProto(name=name)
    shape = {"dim": [{"dim_value": size} for size in info.shape()]}
    return ValueInfoProto(name=name, type={"tensor_type": {"elem_type": info.dataType().value, "shape": shape}})


def tensor_proto(name: str, value: Any, replaced: Message = None) -> Message:
    """Like PopART, this stores float32 as `float_data`, unless the tensor that it replaces had `raw_data`."""
    array = np.asarray(value)
    kind = data_type(array.dtype)
    was_raw = replaced is not None and replaced.HasField("raw_data")
    place = "float_data" if kind is DataType.FLOAT and not was_raw else "raw_data"
    contents = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return TensorProto(dims=array.shape, data_type=kind.value, name=name, **{place: contents})
