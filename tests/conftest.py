"""What every test directory needs."""

import logging
import sys

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection():
    # Importing Salt installs an import hook with no `find_spec`, which pytest's importer calls.
    sys.meta_path[:] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    # It also buffers every log record, to write at exit to a stream that pytest has closed.
    for handler in logging.root.handlers[:]:
        if type(handler).__name__ == "DeferredStreamHandler":
            logging.root.removeHandler(handler)
