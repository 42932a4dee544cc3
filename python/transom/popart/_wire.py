"""Protobuf's wire format, without a schema."""

import struct
from collections.abc import Iterable

from transom._core import Error

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT = 10


def _varint(value: int) -> bytes:
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def field(number: int, value: int | float | str | bytes) -> bytes:
    """A float is stored in single precision."""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | _FIXED32) + struct.pack("<f", value)
    payload = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _DELIMITED) + _varint(len(payload)) + payload


def repeated(number: int, values: Iterable[int | float | str | bytes]) -> bytes:
    return b"".join(field(number, value) for value in values)


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise Error("this is not an ONNX model: a number is cut short")


class Message:
    """The fields of an encoded message. One that is absent reads as zero or empty."""

    def __init__(self, encoded: bytes) -> None:
        data, position = memoryview(encoded), 0
        self._fields: list[tuple[int, int | memoryview, memoryview]] = []
        while position < len(data):
            key, start = _read_varint(data, position)
            value: int | memoryview
            if key & 7 == _VARINT:
                value, end = _read_varint(data, start)
            else:
                if key & 7 == _DELIMITED:
                    length, start = _read_varint(data, start)
                else:
                    length = {_FIXED32: 4, _FIXED64: 8}.get(key & 7, len(data))
                end = start + length
                value = data[start:end]
            if end > len(data):
                raise Error("this is not an ONNX model: a field is cut short")
            self._fields.append((key >> 3, value, data[position:end]))
            position = end

    def has(self, number: int) -> bool:
        return any(found == number for found, _, _ in self._fields)

    def payloads(self, number: int) -> list[bytes]:
        return [bytes(value) for found, value, _ in self._fields if found == number and not isinstance(value, int)]

    def texts(self, number: int) -> list[str]:
        return [payload.decode(errors="replace") for payload in self.payloads(number)]

    def text(self, number: int) -> str:
        return ["", *self.texts(number)][-1]

    def integers(self, number: int) -> list[int]:
        """They may be packed or not."""
        values = [value for found, value, _ in self._fields if found == number and isinstance(value, int)]
        for packed in self.payloads(number):
            position = 0
            while position < len(packed):
                value, position = _read_varint(memoryview(packed), position)
                values.append(value)
        return values

    def integer(self, number: int) -> int:
        return [0, *self.integers(number)][-1]

    def without(self, *numbers: int) -> bytes:
        """The encoding of all other fields."""
        return b"".join(encoded for found, _, encoded in self._fields if found not in numbers)
