"""Following a flow's output as it comes, with a shell script in place of `salt-run`."""

import signal
import subprocess

import pytest

from saltern.common.errors import SalternError, TimedOut
from saltern_lab.operator import FlowResult, RunningFlow


def start(script, echo=None):
    process = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True)
    return RunningFlow(process, echo)


def test_a_flow_is_killed_inside_a_step_and_the_plan_is_no_step():
    script = r"printf '  2  promote s1\n[ 1/12] add s1 ... done\n[ 2/12] promote s1 ... '; sleep 99"
    shown = []
    with start(script, shown.append) as flow:
        assert flow.wait_for_step("promote") == "[ 2/12] promote s1"
        assert shown[-1] == "[ 2/12] promote s1 ... "
        with pytest.raises(TimedOut, match="promote s1"):
            flow.wait(timeout=0.05)
        assert flow.kill().returncode == -signal.SIGKILL


def test_only_salts_warnings_about_itself_are_dropped():
    output = r"[1/1] add ... [WARNING ] unclosed X\nfailed\n[WARNING ] mine\nunclosed Y\nend"
    script = f"printf '{output}'; exit 3"
    with start(script) as flow:
        assert flow.wait() == FlowResult(3, "[1/1] add ... failed\n[WARNING ] mine\nend")


def test_waiting_for_a_step_that_never_comes_shows_the_output():
    with start("echo Refused") as flow, pytest.raises(SalternError, match="Refused"):
        flow.wait_for_step("promote")
