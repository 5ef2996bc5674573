"""Saltern's library: plain Python that never imports Salt."""

__version__ = "0.1.0"
