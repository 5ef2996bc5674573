"""Whole flows on the lab: a bootstrap against a power-on, and an update against Salt alone."""

# The fault suite's rig has no annotations.
# mypy: allow-untyped-calls

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Figure
from benchmarks.harness import Harness, seconds
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.rig import Rig

# Salt fails an orchestration that has no state at all.
EMPTY = "Nothing happens:\n  test.nop: []\n"


def measure_bootstrap(harness: Harness) -> Iterator[Figure]:
    ours, baseline = [], []
    for _ in harness.runs("bootstrap", 3):
        rig = harness.new_lab()
        ours.append(seconds(rig.finish, "bootstrap"))
        baseline.append(_power_cycle(rig))
        harness.say(f"  {ours[-1]:.1f} s, against {baseline[-1]:.1f} s from power-on")
    yield Figure("Bootstrap of the lab, against a power-on", "s", ours, baseline, most_ratio=3)


def measure_update(harness: Harness) -> Iterator[Figure]:
    rig = harness.rig
    if rig is None:
        rig = harness.new_lab()
        rig.finish("bootstrap")
    rig.write(MASTER, "/srv/salt/empty.sls", EMPTY)
    empty = (MASTER, "salt-run", "state.orchestrate", "empty")
    rig.output(*empty)  # fills the file cache, as the bootstrap has for the update
    ours, baseline = [], []
    for _ in harness.runs("update", 5):
        ours.append(seconds(_only_check, rig, "update"))
        baseline.append(seconds(rig.output, *empty))
    what = "Update with nothing to do, against an empty orchestration"
    yield Figure(what, "s", ours, baseline, most_ratio=5)


def _power_cycle(rig: Rig) -> float:
    """Seconds from power-on to the end of the final check. The Salt master's host stays on."""
    hosts = rig.holders("etcd", "control-plane", "worker")
    before = {host: _unit_states(rig, host) for host in hosts}
    for host in hosts:
        rig.lab.stop(host)

    def is_back() -> None:
        """Any earlier, the flow would refuse or make repairs, and not only check."""
        for host in rig.holders("control-plane"):
            try:
                checks.ask_api_server(rig, host, "/readyz")
            except SalternError as error:
                raise NotYet(str(error)) from error
        if late := [host for host in hosts if _unit_states(rig, host) != before[host]]:
            raise NotYet(f"a daemon on {late[0]} is not running")
        if not checks.api_answers(rig):
            raise NotYet("the admin node's haproxy reaches no API server")

    start = time.monotonic()
    with ThreadPoolExecutor(len(hosts)) as switches:
        list(switches.map(rig.lab.start, hosts))
    until(Deadline(checks.RECOVERY), "the cluster to come back", is_back, interval=0.5)
    _only_check(rig, "bootstrap")
    return time.monotonic() - start


def _unit_states(rig: Rig, host: str) -> str:
    return str(rig.lab.run(host, ["systemctl", "is-active", *checks.UNITS]).stdout)


def _only_check(rig: Rig, flow: str) -> None:
    output = rig.finish(flow)
    if "[1/1] " not in output:
        raise SalternError(f"{flow} had more to do than its final check:\n{output}")
