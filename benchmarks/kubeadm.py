"""Saltern against kubeadm, each on a new lab: a bootstrap, and the replacement of etcd's leader."""

# The fault suite's rig has no annotations.
# mypy: allow-untyped-calls

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.harness import Harness, seconds
from saltern.common.deadline import Deadline
from saltern_lab.kubeadm import Kubeadm
from saltern_lab.writer import Writer
from tests.faults import checks
from tests.faults.rig import Rig

_PKI = "/etc/kubernetes/pki"
_ETCD_STATUS = (
    *("curl", "--fail", "--silent", "--data", "{}", "--cacert", f"{_PKI}/etcd/ca.crt"),
    *("--cert", f"{_PKI}/etcd/peer.crt", "--key", f"{_PKI}/etcd/peer.key"),
    "https://127.0.0.1:2379/v3/maintenance/status",
)


class _Run(NamedTuple):
    bootstrap: float
    replacement: float
    gap: float


def measure(harness: Harness) -> Iterator[Figure]:
    ours, theirs = [], []
    for _ in harness.runs("kubeadm", 3):
        ours.append(_saltern(harness.new_lab()))
        theirs.append(_kubeadm(harness.new_lab(kubeadm=True)))
        harness.say(f"  {ours[-1]}, against {theirs[-1]}")
    rows = (
        ("Bootstrap of three control planes and two workers", 1),
        ("Replacing the control-plane node that leads etcd", 1),
        ("Longest gap between writes in that replacement", 1 / 10),
    )
    for index, (what, most) in enumerate(rows):
        own, baseline = ([run[index] for run in runs] for runs in (ours, theirs))
        yield Figure(f"{what}, against kubeadm", "s", own, baseline, most_ratio=most)


def _saltern(rig: Rig) -> _Run:
    """Without Dex, and without the time of the step that installs, which kubeadm is spared."""
    rig.write_pillar({key: value for key, value in rig.pillar().items() if key != "dex"})
    bootstrap = _without_install(rig, "bootstrap", {})
    arguments = {"target": checks.leader(rig, "m1"), "replacement": "s1"}
    return _Run(bootstrap, *_under_writer(rig, lambda: _without_install(rig, "removal", arguments)))


def _kubeadm(rig: Rig) -> _Run:
    kubeadm = Kubeadm(rig.lab)
    kubeadm.prepare()
    kubeadm.install("s1")
    bootstrap = seconds(kubeadm.bootstrap)
    statuses = {
        host: json.loads(rig.output(host, *_ETCD_STATUS)) for host in kubeadm.control_planes
    }
    [leader] = (
        name
        for name, status in statuses.items()
        if status["leader"] == status["header"]["member_id"]
    )
    return _Run(
        bootstrap, *_under_writer(rig, lambda: seconds(lambda: kubeadm.replace(leader, "s1")))
    )


def _without_install(rig: Rig, flow: str, arguments: dict[str, str]) -> float:
    clock = Deadline(0)
    output = rig.finish(flow, arguments)
    [install] = (line for line in output.splitlines() if "] install " in line)
    return clock.elapsed - float(install.split()[-2])


def _under_writer(rig: Rig, work: Callable[[], float]) -> tuple[float, float]:
    with Writer.in_lab(rig.lab, interval=0.02) as writer:
        return work(), writer.stop().longest_gap
