"""Measures Transom against its peers. `scripts/benchmark` runs it, and docs/performance.md holds the results."""
