"""A temporary folder that lasts as long as the model in it."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path


class ScratchFolder:
    """Is removed with this object, but not by a forked child: its parent may still need it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="transom-"))
        weakref.finalize(self, self._remove, self.path, os.getpid())

    @staticmethod
    def _remove(path: Path, owner: int) -> None:
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)
