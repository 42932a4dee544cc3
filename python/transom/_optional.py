"""Imports what only some features need."""

import importlib
from typing import Any

from transom._core import Error


def optional_module(name: str, purpose: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise Error(f"{purpose} needs {package}, which comes with `pip install 'transom[{extra}]'`: {error}") from None
