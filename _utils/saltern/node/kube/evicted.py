"""Waiting for what a drain has evicted: for its volumes to detach, and for it to be ready again.

The drain notes that in an annotation of the Node, where a flow that was killed finds it again.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, TimedOut
from saltern.node.kube import nodes, objects, pods, probe
from saltern.node.kube.kubectl import Kubectl, Object
from saltern.node.kube.objects import controller, name_of, namespace_of
from saltern.node.kube.workloads import Workloads, runs_once

_FORMAT = 1
_POLL = 1.0
# Their replicas may be lowered meanwhile. Of any other controller, only its Pods can be seen.
_SCALED = {"ReplicaSet", "StatefulSet", "ReplicationController"}


@dataclass(frozen=True)
class Workload:
    kind: str
    namespace: str
    name: str
    ready: int  # before the drain
    can_move: bool


@dataclass(frozen=True)
class Evicted:
    workloads: dict[str, Workload] = field(default_factory=dict)  # by the controller's UID
    volumes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, node: Object) -> "Evicted":
        try:
            noted = json.loads(objects.annotations(node)[nodes.EVICTED])
            workloads = {uid: Workload(**fields) for uid, fields in noted["workloads"].items()}
            return cls(workloads, list(noted["volumes"]))
        except (AttributeError, KeyError, TypeError, ValueError):
            return cls()  # a kubelet can write its Node's annotations


def note(
    kubectl: Kubectl, deadline: Deadline, seen: Workloads, node: str, drained: Collection[str]
) -> None:
    """What an earlier drain noted stands: it counted the Pods before any of them was evicted."""
    leaving, earlier = seen.to_evict(node, drained), Evicted.of(seen.nodes[node])
    ready = _ready_by_controller(seen.pods)
    workloads = {
        owner["uid"]: Workload(
            owner["kind"],
            namespace_of(pod),
            owner["name"],
            ready[owner["uid"]],
            seen.can_move(pod, drained),
        )
        for pod in leaving
        if (owner := controller(pod))
        and not runs_once(pod)
        and objects.is_ready(pod)
        and probe.LABEL not in objects.labels(pod)
    }
    volumes = {name_of(volume) for pod in leaving for volume in seen.volumes_of(pod).values()}
    if workloads or volumes:
        noted = Evicted(workloads | earlier.workloads, sorted({*volumes, *earlier.volumes}))
        text = json.dumps({"format": _FORMAT, **asdict(noted)})
        nodes.annotate(kubectl, deadline, node, nodes.EVICTED, text)


def wait_detached(kubectl: Kubectl, deadline: Deadline, name: str) -> None:
    """A volume that is attached to a host which then stops is stuck there for minutes."""
    node = kubectl.get(deadline, "node", name)
    if not (node and objects.is_ready(node) and (volumes := set(Evicted.of(node).volumes))):
        return

    def attempt() -> None:
        attached = volumes & {
            attachment["spec"]["source"].get("persistentVolumeName")
            for attachment in kubectl.objects(deadline, "get", "volumeattachments")
            if attachment["spec"]["nodeName"] == name
        }
        if attached:  # a Pod that stays, such as a DaemonSet's, may share one
            seen = Workloads.read(kubectl, deadline)
            staying = (pod for pod in seen.on(name) if not objects.finished(pod))
            attached -= {name_of(used) for pod in staying for used in seen.volumes_of(pod).values()}
        if attached:
            raise NotYet(f"PersistentVolume {', '.join(sorted(attached))} is still attached.")

    until(deadline, f"the volumes to detach from {name}", attempt, _POLL)


def wait_ready(kubectl: Kubectl, deadline: Deadline, node: Object) -> None:
    """Wait until each workload has as many ready Pods as before, and then forget them."""
    name = name_of(node)
    awaited = {
        uid: workload
        for uid, workload in Evicted.of(node).workloads.items()
        if workload.can_move or not node["spec"].get("unschedulable")
    }

    def attempt() -> None:
        if lacking := list(_lacking(kubectl, deadline, awaited)):
            raise NotYet("\n".join(lacking))

    try:
        until(deadline, f"the workloads from {name} to be ready again", attempt, _POLL)
    except TimedOut as error:
        command = f"kubectl annotate node {name} {nodes.EVICTED}-"
        raise TimedOut(f"{error}\nTo go on without them, first run `{command}`.") from error
    forget(kubectl, deadline, name)


def forget(kubectl: Kubectl, deadline: Deadline, name: str) -> None:
    nodes.annotate(kubectl, deadline, name, nodes.EVICTED, None)


def _lacking(kubectl: Kubectl, deadline: Deadline, awaited: dict[str, Workload]) -> Iterator[str]:
    kinds = ",".join(["pods", *sorted(_SCALED)])
    live = [
        item
        for namespace in sorted({workload.namespace for workload in awaited.values()})
        for item in kubectl.objects(deadline, "get", kinds, f"--namespace={namespace}")
    ]
    all_pods = [item for item in live if item["kind"] == "Pod"]
    ready = _ready_by_controller(all_pods)
    replicas = {objects.uid(item): item["spec"].get("replicas", 0) for item in live}
    for uid, workload in awaited.items():
        needed = workload.ready
        if workload.kind in _SCALED:
            needed = min(needed, replicas.get(uid, 0))
        if ready[uid] < needed:
            title = f"{workload.kind} {workload.namespace}/{workload.name}"
            yield f"{title} has {ready[uid]} of {needed} Pods ready."
            own = (pod for pod in all_pods if controller(pod).get("uid") == uid)
            yield from (pods.trouble(pod) for pod in own if not objects.is_ready(pod))


def _ready_by_controller(all_pods: Iterable[Object]) -> Counter[str]:
    return Counter(controller(pod).get("uid", "") for pod in all_pods if objects.is_ready(pod))
