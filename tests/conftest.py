"""What every test directory needs."""

import sys

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection():
    # Importing Salt installs an import hook with no `find_spec`, which pytest's importer calls.
    sys.meta_path[:] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
