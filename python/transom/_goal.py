"""What calibrated compression is to reach."""

from __future__ import annotations

import numbers
import sys
from typing import Any

from transom._core import Error


def encode_goal(
    weight_bits: int | None, activation_bits: int | None, max_error: float | None, palettes: bool
) -> dict[str, Any]:
    """As the core reads it, which checks the numbers."""
    for name, bits in (("weight_bits", weight_bits), ("activation_bits", activation_bits)):
        if bits is not None and not (isinstance(bits, numbers.Integral) and 0 <= int(bits) <= 64):
            raise Error(f"{name} must be a number of bits, not {bits!r}")
    if max_error is not None and not (isinstance(max_error, numbers.Real) and float(max_error) > 0):
        raise Error(f"max_error must be a number above 0, not {max_error!r}")
    return {
        "weight_bits": None if weight_bits is None else int(weight_bits),
        "activation_bits": None if activation_bits is None else int(activation_bits),
        "max_error": None if max_error is None else min(float(max_error), sys.float_info.max),
        "palettes": bool(palettes),
        "symmetric_activations": False,
        "leaves_weights": False,
    }
