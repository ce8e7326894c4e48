"""Timings of each interface beside its peers. docs/performance.md has the current figures."""
