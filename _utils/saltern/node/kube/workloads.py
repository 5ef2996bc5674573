"""What would become of the Pods on nodes that are emptied."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, TypedDict

from saltern.common.deadline import Deadline
from saltern.node.kube import objects, probe
from saltern.node.kube.kubectl import Kubectl, Object
from saltern.node.kube.objects import labels, name_of, namespace_of, node_of

# Pods with this label stay when no other node could take them. CoreDNS has it: its budget would
# otherwise block the drain of a cluster's only node for ever.
STAYS_ON_LAST_NODE = "saltern/stays-on-last-node"

_KINDS = "nodes,pods,poddisruptionbudgets,persistentvolumeclaims,persistentvolumes"

Kind = Literal[
    "no-controller",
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
        self._schedulable = {
            name: node
            for name, node in self.nodes.items()
            if objects.is_ready(node) and not node["spec"].get("unschedulable")
        }
        self.pods = by_kind["Pod"]
        self._budgets = by_kind["PodDisruptionBudget"]
        self._on_node: dict[str, list[Object]] = defaultdict(list)
        self._in_namespace: dict[str, list[Object]] = defaultdict(list)
        for pod in self.pods:
            self._on_node[node_of(pod)].append(pod)
            self._in_namespace[namespace_of(pod)].append(pod)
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

    def schedulable_nodes(self, without: Collection[str]) -> list[Object]:
        return [node for name, node in self._schedulable.items() if name not in without]

    def on(self, node: str) -> list[Object]:
        return self._on_node[node]

    def to_evict(self, node: str, others: Sequence[Object]) -> list[Object]:
        """The Pods to evict. A node that is not Ready has none: Kubernetes evicts those itself."""
        if not objects.is_ready(self.nodes[node]):
            return []
        pods = evictable(self.on(node))
        staying = [pod for pod in pods if STAYS_ON_LAST_NODE in labels(pod)]
        if all(self.can_move(pod, others) for pod in staying):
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

    def can_move(self, pod: Object, others: Sequence[Object]) -> bool:
        """By selectors, taints, anti-affinity and volumes. Free resources are not counted."""
        taken = set(self._taken_domains(pod))
        volumes = self._lasting_volumes(pod).values()
        return any(
            objects.fits(pod["spec"], node)
            and taken.isdisjoint(labels(node).items())
            and all(_reaches(node, volume) for volume in volumes)
            for node in others
        )

    def obstacles(
        self, batches: Sequence[Sequence[str]], leaving: Collection[str], joining: Sequence[Object]
    ) -> list[Obstacle]:
        """For draining each batch in turn. A node that leaves undrained still takes its volumes."""
        drained = {name for batch in batches for name in batch}
        found: list[Obstacle] = []
        for batch in [*batches, sorted(set(leaving) - drained)]:
            others = [*self.schedulable_nodes({*batch, *leaving}), *joining]
            for node in filter(self.nodes.__contains__, batch):
                found += self._obstacles_on(node, others, node in drained)
        return [*found, *self.left_behind(leaving)]

    def left_behind(self, leaving: Collection[str]) -> Iterator[Obstacle]:
        """What must not run twice, and the data that is only there, on Nodes that never return."""
        staying = [node for name, node in self.nodes.items() if name not in leaving]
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

    def _only_on(self, node: str, staying: Sequence[Object]) -> set[str]:
        """The claimed volumes that only these Nodes can mount, even if no Pod uses them now."""
        mounted = (each for pod in self.on(node) for each in self._lasting_volumes(pod).values())
        return {
            name_of(volume)
            for volume in mounted
            if "nodeAffinity" not in volume["spec"] and _is_local(volume, staying)
        } | {
            name
            for name, volume in self._volumes.items()
            if "claimRef" in volume["spec"]
            and name not in self._ephemeral
            and _is_on_a_host(volume)
            and _reaches(self.nodes[node], volume)
            and _is_local(volume, staying)
        }

    def _obstacles_on(self, node: str, others: Sequence[Object], drained: bool) -> list[Obstacle]:
        evicted = set(map(objects.uid, self.to_evict(node, others) if drained else ()))
        return [
            Obstacle(kind=kind, node=node, namespace=namespace_of(pod), pod=name_of(pod), cause=why)
            for pod in evictable(self.on(node))
            if probe.LABEL not in labels(pod)
            for kind, why in self._troubles(pod, others, objects.uid(pod) in evicted)
        ]

    def _troubles(
        self, pod: Object, others: Sequence[Object], is_evicted: bool
    ) -> Iterator[tuple[Kind, str]]:
        local = [
            claim
            for claim, volume in self._lasting_volumes(pod).items()
            if _is_local(volume, others)
        ]
        yield from (("local-volume", claim) for claim in local)
        if not is_evicted or objects.terminating(pod):
            return
        yield from self._budget_troubles(pod)
        if is_bare(pod):
            yield "no-controller", ""
        elif objects.tolerates(pod["spec"], objects.CORDON_TAINT):
            yield "tolerates-cordon", ""
        elif not local and not self.can_move(pod, others):
            yield "no-other-node", ""

    def _budget_troubles(self, pod: Object) -> Iterator[tuple[Kind, str]]:
        """What disruption budgets would block, by the rules of the Eviction API."""
        budgets = [] if pod["status"].get("phase") == "Pending" else budgets_of(pod, self._budgets)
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

    def _taken_domains(self, pod: Object) -> Iterator[tuple[str, str]]:
        """The node labels that its required anti-affinity rules out, within its namespace."""
        terms = pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(objects.REQUIRED, [])
        for term in terms:
            key = term["topologyKey"]
            for other in self._in_namespace[namespace_of(pod)] if "labelSelector" in term else ():
                host = self.nodes.get(node_of(other))
                if (
                    host
                    and node_of(other) != node_of(pod)
                    and not objects.finished(other)
                    and key in labels(host)
                    and objects.selects(term["labelSelector"], other)
                ):
                    yield key, labels(host)[key]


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
    terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])
    keys = [rule["key"] for term in terms for rules in term.values() for rule in rules]
    is_zonal = all(key.endswith(("/zone", "/region")) for key in keys)
    return bool(keys) and ("local" in spec or "hostPath" in spec or not is_zonal)


def _reaches(node: Object, volume: Object) -> bool:
    required = volume["spec"].get("nodeAffinity", {}).get("required")
    return not required or objects.matches_node(required, node)


def _is_local(volume: Object, others: Sequence[Object]) -> bool:
    """A hostPath with no affinity mounts anywhere, but its data is on one host."""
    if "nodeAffinity" not in volume["spec"]:
        return "hostPath" in volume["spec"]
    return not any(_reaches(node, volume) for node in others)
