"""The lab that this tier's tests share."""

import pytest

from saltern_lab import Lab


@pytest.fixture(scope="session")
def lab():
    """A lab that is up, before any flow."""
    lab = Lab()
    lab.up()
    yield lab
    lab.down()
