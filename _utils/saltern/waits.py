"""The waits, for other Python programs."""

from saltern.common.errors import InvalidInput, SalternError, TimedOut
from saltern.node.waits import CrashLoop, http, port, service

__all__ = ["CrashLoop", "InvalidInput", "SalternError", "TimedOut", "http", "port", "service"]
