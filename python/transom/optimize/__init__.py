"""Makes converted models smaller."""

from transom.optimize import coreml

__all__ = ["coreml"]
