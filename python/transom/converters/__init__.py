"""coremltools' import paths for converting, composite ops and the MIL builder."""

from transom._convert import convert
from transom.converters import mil

__all__ = ["convert", "mil"]
