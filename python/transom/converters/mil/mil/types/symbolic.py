from collections.abc import Iterable
from typing import Any

from transom._mil.var import Symbol


def is_symbolic(size: Any) -> bool:
    return isinstance(size, Symbol)


def any_symbolic(shape: Iterable[Any]) -> bool:
    return any(map(is_symbolic, shape))
