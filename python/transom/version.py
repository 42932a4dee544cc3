"""coremltools' path to the version."""

from transom._core import version as __version__

__all__ = ["__version__"]
