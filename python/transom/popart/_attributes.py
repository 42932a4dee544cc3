"""Python values as the attributes of ONNX nodes."""

import operator
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from transom._core import Error
from transom.popart._messages import AttributeProto, Message
from transom.popart._tensors import data_type, tensor_proto


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value.item() if isinstance(value, np.generic) else value


def _integer(value: Any) -> int:
    number = int(operator.index(_plain(value)))
    if not -(2**63) <= number < 2**63:
        raise TypeError(f"{number} does not fit 64 bits")
    return number


def _real(value: Any) -> float:
    if isinstance(value, (str, bytes)):
        raise TypeError(f"{value!r} is not a number")
    with np.errstate(over="ignore"):
        return float(np.float32(np.asarray(value, float).item()))


def _text(value: Any) -> bytes:
    if not isinstance(text := _plain(value), str):
        raise TypeError(f"{value!r} is not a string")
    return text.encode()


def _type_code(value: Any) -> int:
    return int(value) if isinstance(value, (int, np.integer)) else data_type(value).value


# For each kind: ONNX's code for it, its field, and how an element is converted. The plural ones are lists.
_KINDS: dict[str, tuple[int, str, Callable[[Any], Any]]] = {
    "float": (1, "f", _real),
    "int": (2, "i", _integer),
    "type": (2, "i", _type_code),
    "text": (3, "s", _text),
    "tensor": (4, "t", lambda array: tensor_proto("", array)),
    "graph": (5, "g", lambda graph: graph),
    "floats": (6, "floats", _real),
    "ints": (7, "ints", _integer),
    "texts": (8, "strings", _text),
}


def is_list(kind: str) -> bool:
    return kind.endswith("s")


def kind_of(value: Any) -> str:
    """For an attribute that no signature describes."""
    if isinstance(value, (list, tuple)):
        return kind_of(value[0]) + "s" if value else "ints"
    return "text" if isinstance(value, str) else "float" if isinstance(_plain(value), float) else "int"


def attribute(name: str, kind: str, value: Any) -> Message:
    code, field, convert = _KINDS[kind]
    try:
        contents = list(map(convert, value)) if is_list(kind) else convert(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"the attribute {name} takes {kind}: {error}") from None
    return AttributeProto(name=name, type=code, **{field: contents})


def value_of(message: Message, kind: str) -> Any:
    code, field, _ = _KINDS[kind]
    if message.type != code:
        raise Error(f"the attribute {message.name} does not hold {kind}")
    plain = bytes.decode if kind.startswith("text") else lambda number: number
    return list(map(plain, getattr(message, field))) if is_list(kind) else plain(getattr(message, field))
