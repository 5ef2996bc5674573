"""Put changes in the order that keeps the cluster serving.

What is new or already down starts together. What is serving restarts one node at a time, and
whatever an earlier run left unproven goes first.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from saltern import addons, components, versions
from saltern.flows import steps
from saltern.flows.changes import Change, Goal
from saltern.flows.plan import Step
from saltern.model import CONTROL_PLANE
from saltern.wording import listed

_CONTROLLERS = ("controller_manager", "scheduler")
_POD_HOST = ("flannel", "containerd", "kubelet", "kube_proxy", "dex")


class Rollout:
    def __init__(self, goal: Goal, changes: Iterable[Change]) -> None:
        self._goal = goal
        self._view = goal.view
        self._changes = list(changes)

    def installs(self) -> list[Step]:
        """Everything is downloaded and verified, on every node, before anything restarts."""
        title = "install packages and binaries on {nodes}"
        return steps.converge(title, self._of(components.HOST), self._view.timeout("install"))

    def etcd_starts(self) -> list[Step]:
        return self._start("etcd")

    def etcd_restarts(self) -> list[Step]:
        def turn(change: Change) -> tuple[bool, bool]:
            member = self._view.members.get(change.node)
            well = change.proven and member is not None and member.healthy
            return well, change.node == self._view.leader

        return [
            replace(step, work={change.node: ["etcd-step-down", "etcd"]})
            for change in sorted(self._of("etcd", live=True), key=turn)
            for step in self._together("restart", [change], member=change.node)
        ]

    def control_plane(self) -> list[Step]:
        serving = self._of("apiserver", live=True)
        return [
            *self._start("apiserver"),
            *self._in_turn([change for change in serving if not change.proven]),
            # Each haproxy learns of the new API servers before the old ones take their turn.
            *self._start("haproxy", "admin"),
            *self._together("reload", self._of("haproxy", "admin", live=True)),
            *self._in_turn([change for change in serving if change.proven]),
            *self._start(*_CONTROLLERS),
            *self._in_turn(self._of(*_CONTROLLERS, live=True)),
        ]

    def pod_hosts(self) -> list[Step]:
        planned = self._start(*_POD_HOST)
        by_node = _by_node(self._of(*_POD_HOST, live=True))
        for batch in self._batches(list(by_node)):
            changes = [change for node in batch for change in by_node[node]]
            drained = [self._goal.node(it.node) for it in changes if _needs_drain(it)]
            [restart] = self._together("restart", changes)
            if drained:
                back = steps.uncordon(self._view, drained)
                planned += [steps.drain(self._view, drained), replace(restart, recovery=back), back]
            else:
                planned.append(restart)
        return planned

    def addons(self, operator: str, ignored: Collection[str]) -> list[Step]:
        """`ignored` are the Nodes, by their Kubernetes names, whose Pods are not waited for."""
        changes = self._of(*components.ADDONS)
        planned = []
        site = self._goal.site(self._view.admin, "addon_flannel")
        if self._of("addon_flannel") and components.flannel_uses_etcd(site.settings):
            network = {"network": addons.flannel_network(site.cluster, site.wiring.mtu)}
            work = {operator: ["flannel-network"]}
            title = "write flannel's network to etcd"
            planned.append(Step(title, work, self._view.timeout("etcd"), network))
        timeout = self._view.timeout("addons")
        title = f"apply {_labels(changes)}" if changes else ""
        return planned + steps.converge(title, changes, timeout, ignore_nodes=sorted(ignored))

    def _of(self, *names: str, live: bool | None = None) -> list[Change]:
        return [it for it in self._changes if it.component in names and live in (None, it.live)]

    def _start(self, *names: str) -> list[Step]:
        changes = self._of(*names, live=False)
        return self._together("start", changes)

    def _together(self, verb: str, changes: Sequence[Change], **arguments: object) -> list[Step]:
        title = f"{verb} {_labels(changes)} on {{nodes}}" if changes else ""
        return steps.converge(title, changes, self._view.timeout("service"), **arguments)

    def _in_turn(self, changes: Sequence[Change]) -> list[Step]:
        return [
            step
            for group in _by_node(changes).values()
            for step in self._together("restart", group)
        ]

    def _batches(self, nodes: Sequence[str]) -> Iterator[Sequence[str]]:
        """Control-plane nodes singly, and the first worker too: a bad change then costs one node."""
        alone = {node for node in nodes if CONTROL_PLANE in self._goal.node(node).roles}
        workers = [node for node in nodes if node not in alone]
        alone.update(workers[:1])
        yield from ([node] for node in nodes if node in alone)
        size = self._batch_size()
        yield from (workers[start : start + size] for start in range(1, len(workers), size))

    def _batch_size(self) -> int:
        limit = self._view.pillar.settings["update"]["max_unavailable"]
        if isinstance(limit, int):
            return limit
        count = sum(entry.node.runs_kubelet for entry in self._goal.state.nodes.values())
        return max(1, math.floor(count * float(limit.rstrip("%")) / 100))


def _by_node(changes: Sequence[Change]) -> dict[str, list[Change]]:
    grouped = defaultdict(list)
    for change in changes:
        grouped[change.node].append(change)
    return dict(sorted(grouped.items(), key=lambda item: all(it.proven for it in item[1])))


def _needs_drain(change: Change) -> bool:
    old, new = change.recorded and change.recorded.spec.version, change.spec.version
    if change.component != "kubelet" or not old or not new:
        return False
    return versions.minor(old) != versions.minor(new)


def _labels(changes: Sequence[Change]) -> str:
    return listed({components.label(change.component) for change in changes}, most=6)
