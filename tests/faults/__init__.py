"""Run flows in the lab while breaking things. docs/faults.md describes the method."""
