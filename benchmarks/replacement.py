"""The longest gap between writes while etcd's leader is replaced, against `etcdctl` by hand."""

import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from benchmarks import etcd_writer, plot
from benchmarks.figures import Figure
from benchmarks.harness import Harness
from saltern import removal
from saltern.common.errors import SalternError
from saltern.node.etcd import goals
from saltern.node.etcd.watch import Watch
from tests.support import clusters
from tests.support.etcd import NEW, Cluster, Server, eventually

PLOT = Path(__file__).parents[1] / "docs" / "replacement.svg"
FOUNDERS, NEWCOMER = ("m1", "m2", "m3"), "s1"
# Seconds of writes before the replacement and after it. An election can take two.
BEFORE, AFTER = 1, 3

# Replaces the leader, and yields the name of each change once it is made.
Method = Callable[[Cluster, Server], Iterator[str]]


def measure(harness: Harness) -> Iterator[Figure]:
    ours, baseline = [], []
    for _ in harness.runs("replacement", 5):
        ours.append(_trace(_with_saltern))
        baseline.append(_trace(_by_hand))
    ours_shown, baseline_shown = (
        sorted(traces, key=lambda trace: trace.longest_gap)[len(traces) // 2]
        for traces in (ours, baseline)
    )
    panels = {"Saltern": ours_shown, "etcdctl member add, then member remove": baseline_shown}
    PLOT.write_text(plot.draw(panels))
    harness.say(f"replacement: drew {PLOT}")
    yield Figure(
        "Longest gap between writes while the leader is replaced, against `etcdctl`",
        "ms",
        [1000 * trace.longest_gap for trace in ours],
        [1000 * trace.longest_gap for trace in baseline],
        most_ratio=1 / 4,
    )


def _trace(method: Method) -> plot.Trace:
    with (
        tempfile.TemporaryDirectory(prefix="saltern-bench-") as directory,
        Cluster(Path(directory), NEW, FOUNDERS) as cluster,
    ):
        leader = cluster.leader()
        # Both methods get the same client: one that uses a member which stays.
        staying = [server for server in cluster.founders if server is not leader]
        with etcd_writer.writing(staying[-1].url) as writes:
            time.sleep(BEFORE)
            changes = [(time.monotonic(), change) for change in method(cluster, leader)]
            time.sleep(AFTER)
        _require_replaced(cluster[NEWCOMER], staying, writes)
    start = writes[0].sent
    return plot.Trace(
        latencies=[(write.sent - start, write.acknowledged - write.sent) for write in writes],
        changes=[(moment - start, change) for moment, change in changes],
        longest_gap=max(b.acknowledged - a.acknowledged for a, b in pairwise(writes)),
    )


def _with_saltern(cluster: Cluster, leader: Server) -> Iterator[str]:
    """The planner's membership steps, each through the code that its state calls."""
    newcomer, peers = cluster[NEWCOMER], ""
    staying = [name for name in FOUNDERS if name != leader.name]
    common = cluster.connection(*staying), goals.TIMEOUT
    for step in _plan(cluster, leader).steps:
        if step.action == "etcd-add-learner":
            joining = goals.present(*common, step.node, newcomer.peer_url, learner=True)
            joining.apply()
            peers = joining.changes["initial_cluster"]
            yield "learner added"
        elif step.action == "etcd-start":
            newcomer.start(peers)
        elif step.action == "etcd-promote":
            goals.present(*common, step.node, newcomer.peer_url, learner=False).apply()
            yield "promoted"
        elif step.action == "etcd-move-leader":
            goals.leader(*common, step.node).apply()
            yield "leadership moved"
        elif step.action == "etcd-remove":
            goals.absent(*common, str(step.member), only_if_dead=False).apply()
            yield "removed"


def _plan(cluster: Cluster, leader: Server) -> removal.RemovalPlan:
    seen = Watch(cluster.connection(), goals.TIMEOUT).look()
    members = tuple(removal.Member(m.id, m.name, m.learner, m.healthy) for m in seen.members)
    situation = removal.Situation(clusters.cluster().nodes, members, leader.name)
    return removal.plan(situation, removal.Request(leader.name, NEWCOMER))


def _by_hand(cluster: Cluster, leader: Server) -> Iterator[str]:
    """Each command is repeated until etcd takes it, and the newcomer serves before the removal."""
    newcomer = cluster[NEWCOMER]
    operator = next(server for server in cluster.founders if server is not leader)
    leader_id = f"{leader.status()['header']['member_id']:x}"
    eventually(lambda: operator.ctl("member", "add", NEWCOMER, f"--peer-urls={newcomer.peer_url}"))
    yield "voter added"
    newcomer.start(
        ",".join(f"{server.name}={server.peer_url}" for server in cluster.servers.values())
    )
    newcomer.wait_until_serving()
    if not leader.leads():
        raise SalternError("etcd held an election by itself. Use a quieter machine.")
    eventually(
        lambda: leader.name not in operator.members() or operator.ctl("member", "remove", leader_id)
    )
    yield "removed"


def _require_replaced(
    newcomer: Server, staying: list[Server], writes: list[etcd_writer.Write]
) -> None:
    expected = {server.name: "voter" for server in (*staying, newcomer)}
    if (members := newcomer.members()) != expected:
        raise SalternError(f"The members are {members}, not {expected}.")
    stored = newcomer.ctl("get", "--prefix", "--keys-only", etcd_writer.PREFIX).split()
    if lost := {write.key for write in writes} - set(stored):
        raise SalternError(f"{len(lost)} acknowledged writes were lost.")
