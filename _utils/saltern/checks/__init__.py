"""Reasons to refuse a flow or to warn about it, all found before anything changes."""
