"""A model as parts that run in order."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from transom import _core
from transom._core import Error
from transom._generation.sampling import expect_count


def split_model(
    model: Any, output_dir: str | os.PathLike[str], max_bytes: int | None = None, *, verify: bool = True
) -> list[Path]:
    """Writes a converted model, or its file, as the fewest parts of at most `max_bytes`, or else as two halves.

    Each part takes inputs of the whole and outputs of earlier parts, by their names.
    """
    expect_count("max_bytes", max_bytes, 1)
    if isinstance(model, (str, os.PathLike)):
        return _core.split(_core.open_source(model), output_dir, max_bytes, None, "", bool(verify))
    if not hasattr(model, "_source"):
        raise Error(f"a model to split is a path or a transom.Model, not a {type(model).__name__}")
    return _core.split(model._source, output_dir, max_bytes, "", model.function_name or "", bool(verify))
