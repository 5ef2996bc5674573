"""Put changes in the order that keeps the cluster serving.

What is new or already down starts together. What is serving restarts one node at a time, and
whatever an earlier run left without a stamp goes first.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from saltern import components
from saltern.common.model import WORKER, flannel_uses_etcd
from saltern.common.wording import listed
from saltern.components import Stage, etcd, flannel
from saltern.plan import access, actions, final_check, kubernetes, rounds, teardown
from saltern.plan.desired import Change, DesiredState
from saltern.plan.gates import Gates
from saltern.plan.steps import Converge, Step
from saltern.record.state import State


class Rollout:
    def __init__(
        self, desired: DesiredState, changes: Iterable[Change], *, gated: bool = False
    ) -> None:
        """`gated` has the cluster try each restarted daemon, as changed settings call for."""
        self._gates = Gates(desired) if gated else None
        self._desired = desired
        self._observed = desired.observed
        self._changes = list(changes)

    def installs(self) -> Sequence[Step]:
        """Everything is downloaded and verified, on every node, before anything restarts."""
        title = "install packages and binaries on {nodes}"
        return converge(title, self._of(Stage.HOST), self._observed.timeout("install"))

    def etcd_starts(self) -> Sequence[Step]:
        return self._start(Stage.ETCD)

    def etcd_restarts(self) -> Sequence[Step]:
        def turn(change: Change) -> tuple[bool, bool]:
            member = self._observed.members.get(change.node)
            well = change.stamped and member is not None and member.healthy
            return well, change.node == self._observed.leader

        planned = []
        for change in sorted(self._of(Stage.ETCD, live=True), key=turn):
            restart = self._restart([change])
            work = [*step_down(self._desired, change.node), *restart.work[change.node]]
            planned.append(replace(restart, work={change.node: work}))
        return planned

    def control_plane(self, *, authorizes: bool = True) -> Sequence[Step]:
        """Without `authorizes`, new nodes get their rights in the API from a later step."""
        serving = self._of(Stage.API, live=True)
        steps = [
            *self._start(Stage.ETCD_PROXY),
            *self._together("reload", self._of(Stage.ETCD_PROXY, live=True)),
            *self._start(Stage.API),
            *self._in_turn([change for change in serving if not change.stamped]),
            *(access.ahead_of(self._desired, self._changes) if authorizes else ()),
            # Each haproxy learns of the new API servers before the old ones take their turn.
            *self._start(Stage.ACCESS),
            *self._together("reload", self._of(Stage.ACCESS, live=True)),
            *self._in_turn([change for change in serving if change.stamped]),
            *self._start(Stage.CONTROLLERS),
            *self._in_turn(self._of(Stage.CONTROLLERS, live=True)),
        ]
        # A changed setting is tried on one component at a time, and so rolled back by itself.
        return steps if self._gates else rounds.fewest(steps)

    def daemons(self) -> Sequence[Step]:
        """The steps of every stage with a daemon, with no other work between them."""
        return [
            *self.etcd_starts(),
            *self.etcd_restarts(),
            *self.control_plane(),
            *self.pod_hosts(),
        ]

    def pod_hosts(
        self, held: Collection[str] = (), *, evict_bare_pods: bool = False
    ) -> Sequence[Step]:
        """`held` are the nodes that a stopped flow has drained. They return before another goes."""
        desired, observed = self._desired, self._observed
        kubelets = [change.node for change in self._changes if change.component == "kubelet"]
        planned = [
            teardown.end_pods(desired, desired.node(node))
            for node in kubelets
            if desired.is_unregistered(node)
        ]
        planned += self._add_pod_cidrs(self._of(Stage.PODS, live=False))
        planned += self._start(Stage.PODS)
        by_node = _by_node(self._of(Stage.PODS, live=True))
        if unchanged := [desired.node(name) for name in held if name not in by_node]:
            planned.append(kubernetes.uncordon(observed, unchanged))
        for batch in batches(desired, sorted(by_node, key=lambda node: node not in held)):
            changes = [change for node in batch for change in by_node[node]]
            draining = dict.fromkeys(change.node for change in changes if change.drains)
            drained = list(map(desired.node, draining))
            if drained:
                planned.append(kubernetes.drain(observed, drained, evict_bare_pods))
            planned += self._add_pod_cidrs(changes)
            returning = [
                node for node in map(desired.node, batch) if node in drained or node.name in held
            ]
            back = kubernetes.uncordon(observed, returning) if returning else None
            planned += [replace(self._restart(changes), recovery=back), *([back] if back else [])]
        return planned

    def addons(self, etcd_node: str, ignored: Collection[str]) -> Sequence[Step]:
        """`ignored` are the Nodes, by their Kubernetes names, whose Pods are not waited for."""
        changes, planned = self._of(Stage.ADDONS), list[Step]()
        context = self._desired.context(self._desired.state.main_admin, "addon_flannel")
        if any(change.component == "addon_flannel" for change in changes) and flannel_uses_etcd(
            context.settings
        ):
            network = flannel.network(context.cluster, context.topology.mtu)
            work = {etcd_node: [actions.WriteFlannelNetwork(network)]}
            planned.append(
                Step("write flannel's network to etcd", work, self._observed.timeout("etcd"))
            )
        own = [change for change in changes if change.component != components.SITE_ADDONS]
        site = [change for change in changes if change.component == components.SITE_ADDONS]
        # With no network of Saltern's own, its Pods can start only once the site's has come.
        for part, wait in ((own, final_check.has_own_network(self._desired)), (site, True)):
            by_node, timeout = _by_node(part), self._observed.timeout("addons")
            for node, due in by_node.items():
                labels = rounds.labels(
                    [change for change in due if not change.is_unused_addon] or due
                )
                title = f"apply {labels}" + (f" from {node}" if len(by_node) > 1 else "")
                planned += converge(title, due, timeout, ignore_nodes=sorted(ignored), wait=wait)
        return planned

    def _add_pod_cidrs(self, changes: Sequence[Change]) -> list[Step]:
        desired = self._desired
        nodes = [desired.node(change.node) for change in changes if change.gains_family]
        return [kubernetes.add_pod_cidrs(self._observed, nodes, desired.settings)] if nodes else []

    def _of(self, stage: Stage, live: bool | None = None) -> list[Change]:
        return [
            change
            for change in self._changes
            if components.ALL[change.component].stage == stage and live in (None, change.live)
        ]

    def _start(self, stage: Stage) -> list[Converge]:
        return self._together("start", self._of(stage, live=False))

    def _together(self, verb: str, changes: Sequence[Change]) -> list[Converge]:
        return converge(
            f"{verb} {rounds.labels(changes)} on {{nodes}}",
            changes,
            self._observed.timeout("service"),
        )

    def _restart(self, changes: Sequence[Change]) -> Converge:
        verb = "restart" if any(change.needs_restart for change in changes) else "reload"
        [step] = self._together(verb, changes)
        return self._gates.after(step) if self._gates else step

    def _in_turn(self, changes: Sequence[Change]) -> list[Converge]:
        return [self._restart(group) for group in _by_node(changes).values()]


def converge(
    title: str,
    changes: Sequence[Change],
    timeout: float,
    join: str | None = None,
    ignore_nodes: Sequence[str] = (),
    wait: bool = True,
) -> list[Converge]:
    """One step for all of these changes, or none if there are none. `title` may name `{nodes}`."""
    work = defaultdict(list)
    restarting = {change.node for change in changes if change.needs_restart}
    for change in changes:
        work[change.node].append(
            actions.Configure(
                change.component, join, ignore_nodes, wait, restart=change.node in restarting
            )
        )
    title = title.replace("{nodes}", listed(work))
    return [Converge(title, dict(work), timeout, changes=changes)] if work else []


def step_down(desired: DesiredState, node: str) -> list[actions.Action]:
    """The quorum gate that comes before a member stops. A lone member has none."""
    members = [member.name for member in desired.topology.etcd_members]
    if node not in members or len(members) < 2:
        return []
    # By then the member may be on the port that it has now, or on the one it is given.
    member = desired.observed.members.get(node)
    urls = {etcd.client_url(desired.node(node), desired.context(node, "etcd").settings)}
    urls.update(member.client_urls if member else ())
    return [actions.StepDown(node, sorted(urls), sorted(desired.state.in_maintenance))]


def replace_pods(
    desired: DesiredState, key: str, nodes: Collection[str], evict_bare_pods: bool
) -> Iterator[Step]:
    """Replace every Pod on these nodes. The unfinished flow `key` notes each that is `drained`."""
    observed, state, flow = desired.observed, desired.state, desired.state.unfinished[key]
    done = list(flow.progress.get("drained", ()))

    def recorded(count: int) -> State:
        progress = {**flow.progress, "drained": done[:count]}
        return state.with_unfinished(key, replace(flow, progress=progress))

    for batch in batches(desired, sorted({*nodes} - {*done})):
        own = list(map(desired.node, batch))
        done += batch
        yield kubernetes.drain(observed, own, evict_bare_pods)
        yield kubernetes.replace_pods(observed, own)
        yield replace(kubernetes.uncordon(observed, own), records=partial(recorded, len(done)))


def batches(desired: DesiredState, nodes: Sequence[str]) -> Iterator[Sequence[str]]:
    """Only plain workers go together, and the first of them alone: a bad change costs one node."""
    limit = desired.observed.pillar.options["update"]["max_unavailable"]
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
    return dict(sorted(grouped.items(), key=lambda item: all(change.stamped for change in item[1])))
