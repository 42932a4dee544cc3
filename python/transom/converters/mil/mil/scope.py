"""The keys of an op's `scopes`, which an `op_selector` may read."""

from transom.transform import ScopeSource

__all__ = ["ScopeSource"]
