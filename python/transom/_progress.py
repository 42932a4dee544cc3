"""Says what long work is doing."""

from __future__ import annotations

import sys
from types import TracebackType


class ProgressLine:
    """One line on a terminal or in a notebook, which is erased at the end. A pipe gets nothing."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        in_notebook = type(self._stream).__module__.partition(".")[0] == "ipykernel"
        self._is_shown = self._stream is not None and (in_notebook or self._stream.isatty())
        self._width = 0

    def show(self, step: str) -> None:
        if self._is_shown:
            self._write(f"{step}...")

    def _write(self, text: str) -> None:
        # Notebooks know the carriage return, but not the code that erases a line.
        self._stream.write(f"\r{text.ljust(self._width)}" + ("" if text else "\r"))
        self._stream.flush()
        self._width = len(text)

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._width:
            self._write("")
