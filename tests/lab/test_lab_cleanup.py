"""However `lab up` ends, `lab down` leaves nothing. These tests need the machine without a lab."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern_lab import Lab, cgroups
from saltern_lab.layout import STATE

MAIN = "import sys; from saltern_cli.main import main; sys.exit(main())"

pytestmark = pytest.mark.usefixtures("no_lab")


def machine_state():
    links = subprocess.run(["ip", "-brief", "link"], capture_output=True, check=True).stdout
    return Path("/proc/self/mounts").read_text(), links


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "crash"])
def test_an_interrupted_up_leaves_nothing_after_down(ending):
    lab, group = Lab(), cgroups.lab_group()
    assert not STATE.exists(), "A lab exists already. Run `saltern lab down`."
    before = machine_state()
    up = subprocess.Popen(
        [sys.executable, "-c", MAIN, "lab", "up"],
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def half_booted():
        assert up.poll() is None
        if not (group / "host-m1" / "payload" / "init.scope").pids:
            raise NotYet("m1 has no init")

    try:
        until(Deadline(1800), "a host to boot", half_booted, interval=0.05)
        parts = ("network", "guests", "host-m1", "host-m1/payload/init.scope")
        pids = [pid for part in parts for pid in (group / part).pids]
        up.send_signal(ending)
        up.wait(120)
        assert not lab.is_up
        if ending == signal.SIGKILL:
            with pytest.raises(SalternError, match=r"interrupted.*saltern lab down"):
                lab.up()
        else:
            assert not STATE.exists()
    finally:
        up.kill()
        up.wait()
        lab.down()

    assert not any(map(is_alive, pids))
    assert not group.path.exists()
    assert not STATE.exists()
    assert machine_state() == before
    lab.down()
