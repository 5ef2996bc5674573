"""What would become of the Pods on nodes that are emptied."""

import gc
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, TypedDict

from saltern.common.deadline import Deadline
from saltern.node.kube import objects, placement, probe
from saltern.node.kube.kubectl import Kubectl, Object
from saltern.node.kube.label_index import LabelIndex
from saltern.node.kube.objects import labels, name_of, namespace_of, node_of
from saltern.node.kube.placement import Placement

# Pods with this label stay when no other node could take them. CoreDNS has it: its budget would
# otherwise block the drain of a cluster's only node for ever.
STAYS_ON_LAST_NODE = "saltern/stays-on-last-node"

_KINDS = "nodes,pods,poddisruptionbudgets,persistentvolumeclaims,persistentvolumes"

Kind = Literal[
    "no-controller",
    "runs-once",  # it has no controller either, and may end by itself
    "closed-budget",  # it allows no eviction even with every Pod healthy
    "spent-budget",  # it allows none now
    "two-budgets",  # the Eviction API rejects such a Pod
    "local-volume",
    "no-other-node",
    "tolerates-cordon",
    # These are found only on a Node that leaves for good.
    "stateful-pod",
    "attached-volume",
    "lost-volume",
]
IN_USE: Collection[Kind] = ("stateful-pod", "attached-volume")
LOST: Kind = "lost-volume"


class Obstacle(TypedDict):
    kind: Kind
    node: str
    namespace: str
    pod: str
    cause: str  # the name of the budget, the claim or the volume, if there is one


def title(obstacle: Obstacle) -> str:
    if obstacle["pod"]:
        return f"Pod {obstacle['namespace']}/{obstacle['pod']}"
    return f"volume {obstacle['cause']}"


def evictable(pods: Iterable[Object]) -> list[Object]:
    return [
        pod
        for pod in pods
        if objects.controller(pod).get("kind") != "DaemonSet"
        and "kubernetes.io/config.mirror" not in objects.annotations(pod)
        and not objects.finished(pod)
    ]


def is_bare(pod: Object) -> bool:
    return not objects.controller(pod) and not objects.terminating(pod)


def runs_once(pod: Object) -> bool:
    """Whatever owns such a Pod, nothing says that it makes another."""
    return bool(pod["spec"].get("restartPolicy", "Always") != "Always")


def budgets_of(pod: Object, budgets: Iterable[Object]) -> list[Object]:
    return [
        budget
        for budget in budgets
        if namespace_of(budget) == namespace_of(pod)
        and "selector" in budget["spec"]
        and objects.selects(budget["spec"]["selector"], pod)
    ]


class Workloads:
    """The cluster at one moment."""

    def __init__(self, everything: Iterable[Object]) -> None:
        by_kind: dict[str, list[Object]] = defaultdict(list)
        for item in everything:
            by_kind[item["kind"]].append(item)
        self.nodes = {name_of(node): node for node in by_kind["Node"]}
        self.pods = by_kind["Pod"]
        self._on_node: dict[str, list[Object]] = defaultdict(list)
        in_namespace: dict[str, LabelIndex] = defaultdict(LabelIndex)
        for pod in self.pods:
            self._on_node[node_of(pod)].append(pod)
            in_namespace[namespace_of(pod)].add(pod)
        self._placement = Placement(self.nodes, in_namespace)
        self._budgets: dict[str, list[Object]] = defaultdict(list)  # by the UID of a Pod
        for budget in by_kind["PodDisruptionBudget"]:
            selector = budget["spec"].get("selector", {})
            for pod in in_namespace[namespace_of(budget)].candidates(selector):
                self._budgets[objects.uid(pod)] += budgets_of(pod, [budget])
        volumes = {name_of(volume): volume for volume in by_kind["PersistentVolume"]}
        self._volumes = volumes
        self._ephemeral = {
            claim["spec"].get("volumeName")
            for claim in by_kind["PersistentVolumeClaim"]
            if objects.controller(claim).get("kind") == "Pod"
        }
        self._claims = {
            (namespace_of(claim), name_of(claim)): volumes[claim["spec"]["volumeName"]]
            for claim in by_kind["PersistentVolumeClaim"]
            if claim["spec"].get("volumeName") in volumes
        }

    @classmethod
    def read(cls, kubectl: Kubectl, deadline: Deadline) -> "Workloads":
        return cls(kubectl.objects(deadline, "get", _KINDS, "--all-namespaces"))

    def on(self, node: str) -> list[Object]:
        return self._on_node[node]

    def to_evict(self, node: str, without: Collection[str]) -> list[Object]:
        """The Pods to evict. A node that is not Ready has none: Kubernetes evicts those itself."""
        if not objects.is_ready(self.nodes[node]):
            return []
        pods = evictable(self.on(node))
        staying = [pod for pod in pods if STAYS_ON_LAST_NODE in labels(pod)]
        if all(self.can_move(pod, without) for pod in staying):
            return pods
        return [pod for pod in pods if pod not in staying]

    def volumes_of(self, pod: Object) -> dict[str, Object]:
        """Its PersistentVolumes, by the name of their claim."""
        claims = (
            f"{name_of(pod)}-{volume['name']}"
            if "ephemeral" in volume
            else volume.get("persistentVolumeClaim", {}).get("claimName")
            for volume in pod["spec"].get("volumes", [])
        )
        keys = ((namespace_of(pod), claim) for claim in claims)
        return {key[1]: self._claims[key] for key in keys if key in self._claims}

    def can_move(self, pod: Object, without: Collection[str]) -> bool:
        """Whether it could run on a Node that is not in `without`."""
        return self._placement.can_move(pod, list(self._lasting_volumes(pod).values()), without)

    def obstacles(
        self, batches: Sequence[Sequence[str]], leaving: Collection[str], joining: Sequence[Object]
    ) -> list[Obstacle]:
        """For draining each batch in turn. A node that leaves undrained still takes its volumes."""
        drained = {name for batch in batches for name in batch}
        found: list[Obstacle] = []
        for new in joining:
            self._placement.schedulable.add(new)
        for batch in [*batches, sorted(set(leaving) - drained)]:
            without = {*batch, *leaving}
            for node in filter(self.nodes.__contains__, batch):
                found += self._obstacles_on(node, without, node in drained)
        return [*found, *self.left_behind(leaving)]

    def left_behind(self, leaving: Collection[str]) -> Iterator[Obstacle]:
        """What must not run twice, and the data that is only there, on Nodes that never return."""
        staying = LabelIndex(node for name, node in self.nodes.items() if name not in leaving)
        for name in sorted(self.nodes.keys() & {*leaving}):
            for pod in evictable(self.on(name)):
                if objects.controller(pod).get("kind") == "StatefulSet":
                    yield Obstacle(
                        kind="stateful-pod",
                        node=name,
                        namespace=namespace_of(pod),
                        pod=name_of(pod),
                        cause=min(self._lasting_volumes(pod), default=""),
                    )
            volumes: dict[Kind, Iterable[str]] = {
                "attached-volume": _attached(self.nodes[name]),
                "lost-volume": self._only_on(name, staying),
            }
            for kind, names in volumes.items():
                for volume in sorted(names):
                    yield Obstacle(kind=kind, node=name, namespace="", pod="", cause=volume)

    def _only_on(self, node: str, staying: LabelIndex) -> set[str]:
        """The claimed volumes that only these Nodes can mount, even if no Pod uses them now."""
        mounted = (each for pod in self.on(node) for each in self._lasting_volumes(pod).values())
        return {
            name_of(volume)
            for volume in mounted
            if "nodeAffinity" not in volume["spec"] and placement.is_local(volume, staying, ())
        } | {
            name
            for name, volume in self._volumes.items()
            if "claimRef" in volume["spec"]
            and name not in self._ephemeral
            and _is_on_a_host(volume)
            and placement.reaches(self.nodes[node], volume)
            and placement.is_local(volume, staying, ())
        }

    def _obstacles_on(self, node: str, without: Collection[str], drained: bool) -> list[Obstacle]:
        evicted = set(map(objects.uid, self.to_evict(node, without) if drained else ()))
        return [
            Obstacle(kind=kind, node=node, namespace=namespace_of(pod), pod=name_of(pod), cause=why)
            for pod in evictable(self.on(node))
            if probe.LABEL not in labels(pod)
            for kind, why in self._troubles(pod, without, objects.uid(pod) in evicted)
        ]

    def _troubles(
        self, pod: Object, without: Collection[str], is_evicted: bool
    ) -> Iterator[tuple[Kind, str]]:
        local = [
            claim
            for claim, volume in self._lasting_volumes(pod).items()
            if placement.is_local(volume, self._placement.schedulable, without)
        ]
        yield from (("local-volume", claim) for claim in local)
        if not is_evicted or objects.terminating(pod):
            return
        yield from self._budget_troubles(pod)
        if is_bare(pod):
            yield "runs-once" if runs_once(pod) else "no-controller", ""
        elif objects.tolerates(pod["spec"], objects.CORDON_TAINT):
            yield "tolerates-cordon", ""
        elif not local and not self.can_move(pod, without):
            yield "no-other-node", ""

    def _budget_troubles(self, pod: Object) -> Iterator[tuple[Kind, str]]:
        """What disruption budgets would block, by the rules of the Eviction API."""
        is_pending = pod["status"].get("phase") == "Pending"
        budgets = [] if is_pending else self._budgets.get(objects.uid(pod), [])
        if len(budgets) > 1:
            yield "two-budgets", " and ".join(sorted(map(name_of, budgets)))
        elif budgets and not _allows(budget := budgets[0], pod):
            status = budget["status"]
            is_closed = 0 < status["expectedPods"] <= status["desiredHealthy"]
            yield "closed-budget" if is_closed else "spent-budget", name_of(budget)

    def _lasting_volumes(self, pod: Object) -> dict[str, Object]:
        """An ephemeral volume is made anew for the next Pod."""
        named = {
            volume["persistentVolumeClaim"]["claimName"]
            for volume in pod["spec"].get("volumes", [])
            if "persistentVolumeClaim" in volume
        }
        return {claim: volume for claim, volume in self.volumes_of(pod).items() if claim in named}


def foresee(
    kubectl: Kubectl,
    deadline: Deadline,
    batches: Sequence[Sequence[str]],
    leaving: Collection[str],
    joining: Sequence[Object],
) -> list[Obstacle]:
    """Python's collector would walk a large cluster's objects again and again, to find no cycle."""
    gc.disable()
    try:
        return Workloads.read(kubectl, deadline).obstacles(batches, leaving, joining)
    finally:
        gc.enable()


def _allows(budget: Object, pod: Object) -> bool:
    status = budget["status"]
    if status["disruptionsAllowed"] > 0:
        return True
    return not objects.is_ready(pod) and (
        budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        or status["currentHealthy"] >= status["desiredHealthy"] > 0
    )


def _attached(node: Object) -> set[str]:
    status = node.get("status", {})
    attached = (volume["name"] for volume in status.get("volumesAttached", []))
    return {*attached, *status.get("volumesInUse", [])}


def _is_on_a_host(volume: Object) -> bool:
    """A network disk that is tied to a zone outlives the last node there."""
    spec = volume["spec"]
    keys = [
        rule["key"] for term in placement.terms(volume) for rules in term.values() for rule in rules
    ]
    is_zonal = all(key.endswith(("/zone", "/region")) for key in keys)
    return bool(keys) and ("local" in spec or "hostPath" in spec or not is_zonal)
