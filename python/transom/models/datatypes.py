"""The types of a pipeline's features."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

from transom._core import Error


@dataclass(frozen=True)
class Int64:
    def describe(self, feature_type: Any) -> None:
        feature_type.int64Type.SetInParent()


@dataclass(frozen=True)
class Double:
    def describe(self, feature_type: Any) -> None:
        feature_type.doubleType.SetInParent()


@dataclass(frozen=True)
class String:
    def describe(self, feature_type: Any) -> None:
        feature_type.stringType.SetInParent()


class Array:
    """Of doubles."""

    def __init__(self, *dimensions: int) -> None:
        self.dimensions = tuple(map(operator.index, dimensions))
        self.num_elements = math.prod(self.dimensions)

    def describe(self, feature_type: Any) -> None:
        feature_type.multiArrayType.shape[:] = self.dimensions
        feature_type.multiArrayType.dataType = feature_type.multiArrayType.DOUBLE


class Dictionary:
    def __init__(self, key_type: Any = None) -> None:
        self.key_type = {int: Int64(), str: String()}.get(key_type, key_type)
        if not isinstance(self.key_type, (Int64, String)):
            raise Error("the keys of a dictionary are Int64() or String()")

    def describe(self, feature_type: Any) -> None:
        keys = feature_type.dictionaryType
        (keys.int64KeyType if isinstance(self.key_type, Int64) else keys.stringKeyType).SetInParent()
