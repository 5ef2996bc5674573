"""Run flows in the lab while breaking things. docs/testing.md describes the method."""
