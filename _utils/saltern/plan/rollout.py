"""Put changes in the order that keeps the cluster serving.

What is new or already down starts together. What is serving restarts one node at a time, and
whatever an earlier run left unproven goes first.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from saltern import components
from saltern.components import addon_values
from saltern.model import WORKER
from saltern.plan import steps
from saltern.plan.desired import Change, DesiredState
from saltern.plan.plan import Step
from saltern.wording import listed

_CONTROLLERS = ("controller_manager", "scheduler")
_POD_HOST = ("flannel", "containerd", "kubelet", "kube_proxy", "dex")


class Rollout:
    def __init__(self, desired: DesiredState, changes: Iterable[Change]) -> None:
        self._desired = desired
        self._observed = desired.observed
        self._changes = list(changes)

    def installs(self) -> list[Step]:
        """Everything is downloaded and verified, on every node, before anything restarts."""
        title = "install packages and binaries on {nodes}"
        return steps.converge(title, self._of(components.HOST), self._observed.timeout("install"))

    def etcd_starts(self) -> list[Step]:
        return self._start("etcd")

    def etcd_restarts(self) -> list[Step]:
        def turn(change: Change) -> tuple[bool, bool]:
            member = self._observed.members.get(change.node)
            well = change.proven and member is not None and member.healthy
            return well, change.node == self._observed.leader

        planned = []
        for change in sorted(self._of("etcd", live=True), key=turn):
            gate, arguments = steps.etcd_step_down(self._desired, change.node)
            [restart] = self._together("restart", [change], **arguments)
            planned.append(replace(restart, work={change.node: [*gate, "etcd"]}))
        return planned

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
        for batch in batches(self._desired, list(by_node)):
            changes = [change for node in batch for change in by_node[node]]
            upgraded = [it for it in changes if it.component == "kubelet" and it.changes_minor]
            drained = [self._desired.node(it.node) for it in upgraded]
            [restart] = self._together("restart", changes)
            if drained:
                back = steps.uncordon(self._observed, drained)
                planned += [
                    steps.drain(self._observed, drained),
                    replace(restart, recovery=back),
                    back,
                ]
            else:
                planned.append(restart)
        return planned

    def addons(self, etcd_node: str, ignored: Collection[str]) -> list[Step]:
        """`ignored` are the Nodes, by their Kubernetes names, whose Pods are not waited for."""
        changes = self._of(*components.ADDONS)
        planned = []
        context = self._desired.context(self._observed.admin, "addon_flannel")
        if self._of("addon_flannel") and components.flannel_uses_etcd(context.settings):
            network = {
                "network": addon_values.flannel_network(context.cluster, context.topology.mtu)
            }
            work = {etcd_node: ["flannel-network"]}
            title = "write flannel's network to etcd"
            planned.append(Step(title, work, self._observed.timeout("etcd"), network))
        timeout = self._observed.timeout("addons")
        title = f"apply {_labels(changes)}" if changes else ""
        return planned + steps.converge(title, changes, timeout, ignore_nodes=sorted(ignored))

    def _of(self, *names: str, live: bool | None = None) -> list[Change]:
        return [it for it in self._changes if it.component in names and live in (None, it.live)]

    def _start(self, *names: str) -> list[Step]:
        changes = self._of(*names, live=False)
        return self._together("start", changes)

    def _together(self, verb: str, changes: Sequence[Change], **arguments: object) -> list[Step]:
        title = f"{verb} {_labels(changes)} on {{nodes}}" if changes else ""
        return steps.converge(title, changes, self._observed.timeout("service"), **arguments)

    def _in_turn(self, changes: Sequence[Change]) -> list[Step]:
        return [
            step
            for group in _by_node(changes).values()
            for step in self._together("restart", group)
        ]


def batches(desired: DesiredState, nodes: Sequence[str]) -> Iterator[Sequence[str]]:
    """Only plain workers go together, and the first of them alone: a bad change costs one node."""
    limit = desired.observed.pillar.settings["update"]["max_unavailable"]
    if isinstance(limit, str):
        count = sum(entry.node.runs_kubelet for entry in desired.state.nodes.values())
        limit = max(1, math.floor(count * float(limit.rstrip("%")) / 100))
    size = 1
    for plain, run in itertools.groupby(nodes, lambda node: desired.node(node).roles == {WORKER}):
        while batch := list(itertools.islice(run, size if plain else 1)):
            yield batch
            size = limit if plain else size


def _by_node(changes: Sequence[Change]) -> dict[str, list[Change]]:
    grouped = defaultdict(list)
    for change in changes:
        grouped[change.node].append(change)
    return dict(sorted(grouped.items(), key=lambda item: all(it.proven for it in item[1])))


def _labels(changes: Sequence[Change]) -> str:
    return listed({components.label(change.component) for change in changes}, most=6)
