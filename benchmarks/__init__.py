"""Saltern's benchmarks. docs/benchmarks.md has each one's method and the figures."""
