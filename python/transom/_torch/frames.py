"""Finds where in the user's code something happens."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch

_TORCH = str(Path(torch.__file__).parent / "_").removesuffix("_")
_LAYERS = str(Path(_TORCH, "nn", "_")).removesuffix("_")
_OWN = str(Path(__file__).parent)


def callers() -> Iterator[FrameType]:
    """The frames around the call, innermost first."""
    frame = sys._getframe(1).f_back
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_model_code(filename: str) -> bool:
    """Whether the file is the user's, a library's, or one of PyTorch's layers, and no part of the capture itself."""
    return filename.startswith(_LAYERS) or not filename.startswith((_TORCH, _OWN))


def user_frame() -> FrameType | None:
    """The innermost frame of the model, outside PyTorch unless the model is one of its layers."""
    layer = None
    for frame in callers():
        filename = frame.f_code.co_filename
        if filename.startswith(_OWN):
            if layer is not None:
                break
        elif not filename.startswith(_TORCH):
            return frame
        elif layer is None and filename.startswith(_LAYERS):
            layer = frame
    return layer


def line_of(frame: FrameType | None) -> str:
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"
