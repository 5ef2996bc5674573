"""Saltern's benchmarks. docs/testing.md has each one's method and the figures."""
