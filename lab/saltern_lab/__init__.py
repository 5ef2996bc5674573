"""A cluster of real systemd hosts on one machine."""

from saltern_lab.lab import Lab

__all__ = ["Lab"]
