"""The `saltern` command."""
