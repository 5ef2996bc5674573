"""What every test directory needs."""

import importlib
import logging
import os
import sys
from pathlib import Path

import pytest

LAB_TIER = Path(__file__).parent / "lab"


@pytest.hookimpl(tryfirst=True)
def pytest_collection():
    # Importing Salt installs an import hook with no `find_spec`, which pytest's importer calls.
    # In Salt 3006 it gives ZeroMQ Salt's own Tornado, so that import has to come first.
    importlib.import_module("salt.transport.zeromq")
    sys.meta_path[:] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    # It also buffers every log record, to write at exit to a stream that pytest has closed.
    for handler in logging.root.handlers[:]:
        if type(handler).__name__ == "DeferredStreamHandler":
            logging.root.removeHandler(handler)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if os.geteuid() != 0 and item.path.is_relative_to(LAB_TIER):
        pytest.skip("the lab tier needs root: sudo make test-lab")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))


def _failed_if_skipped_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"With CI=true nothing may be skipped. {report.longrepr[-1]}"
    return report
