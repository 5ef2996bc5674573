"""What the library tier's tests share."""

import pytest

from tests.support.speed import skip_repeated_work

MANY_FLOWS = (
    "test_flow_",
    "test_backup",
    "test_discover",
    "test_format1",
    "test_stale_record",
    "test_status_report",
)


@pytest.fixture(autouse=True)
def _quick_flows(request, monkeypatch):
    if request.path.name.startswith(MANY_FLOWS):
        skip_repeated_work(monkeypatch)
