"""Saltern's library: plain Python that never imports Salt."""

import time

__version__ = "0.2.0.dev0"

IMPORTED_AT = time.time()  # a file changed since then means that a daemon holds old code
