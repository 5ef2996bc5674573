"""Waiting for workloads on the nodes that are alive.

`kubectl rollout status` counts every node, so one dead node would fail it.
"""

import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.common.wording import listed
from saltern.node.kube import pods
from saltern.node.kube.kubectl import POLL, Kubectl, Object
from saltern.node.kube.objects import (
    annotations,
    condition,
    finished,
    fits,
    is_ready,
    labels,
    name_of,
    node_of,
    owned_by,
    terminating,
    title,
)

WORKLOADS = ("DaemonSet", "Deployment")
# An operator's own kind may be called Job or StatefulSet too.
_VERSIONS = ("apps/v1", "batch/v1", "apiextensions.k8s.io/v1")
# Read in this order, so that what a controller has made is at least as new as its own status.
_KINDS = "daemonsets,deployments,controllerrevisions,replicasets,pods,nodes"
_REVISION = "deployment.kubernetes.io/revision"
_HASH = "controller-revision-hash"
_GENERATION = "deprecated.daemonset.template.generation"
_POD_GENERATION = "pod-template-generation"
_NOWHERE = "no node is eligible for it"


@dataclass(frozen=True)
class RolloutStatus:
    """What a workload still lacks. With no `problems` and no `unready` Pods, it is rolled out."""

    problems: list[str] = field(default_factory=list)
    unready: list[Object] = field(default_factory=list)
    # An old Pod that its controller will not replace, because dead nodes use up maxUnavailable.
    stalled: Object | None = None


def wait(
    kubectl: Kubectl,
    deadline: Deadline,
    objects: Iterable[Object],
    ignore_nodes: Collection[str],
    *,
    anywhere: bool = True,
) -> None:
    """Wait until each workload among `objects` is current and ready on all the other nodes.

    With `anywhere`, a DaemonSet for which no node is eligible is not ready.
    """
    own = [item for item in objects if item["apiVersion"] in _VERSIONS]
    _wait_for_status(kubectl, deadline, [item for item in own if item["kind"] in _BY_STATUS])
    for item in own:
        if item["kind"] in WORKLOADS:
            _wait_for(kubectl, deadline, item, ignore_nodes, anywhere)


def is_workload(item: Object) -> bool:
    return item["apiVersion"] == "apps/v1" and item["kind"] in WORKLOADS


def ready_of_wanted(workload: Object) -> list[int]:
    status = workload["status"]
    if workload["kind"] == "DaemonSet":
        return [status["numberReady"], status["desiredNumberScheduled"]]
    return [status.get("readyReplicas", 0), workload["spec"]["replicas"]]


def _wait_for_status(kubectl: Kubectl, deadline: Deadline, items: list[Object]) -> None:
    def attempt() -> None:
        stubs = ({key: item[key] for key in ("apiVersion", "kind", "metadata")} for item in items)
        options, text = ("--ignore-not-found", "--filename=-"), "\n".join(map(json.dumps, stubs))
        live = kubectl.objects(deadline, "get", *options, stdin=text)
        for item in live:
            if (failure := condition(item, "Failed")).get("status") == "True":
                raise SalternError(f"{title(item)} has failed: {failure.get('message')}")
        items[:] = [item for item in live if not _BY_STATUS[item["kind"]](item)]
        if items:
            status = json.dumps(items[0].get("status"))[:500]
            raise NotYet(f"{title(items[0])} has the status {status}")

    if items:
        until(deadline, f"{listed(map(title, items))} to be ready", attempt, POLL)


def _is_rolled_out(stateful_set: Object) -> bool:
    spec, status = stateful_set["spec"], stateful_set["status"]
    # With OnDelete it has no `rollingUpdate`, and with a partition it updates only the rest.
    kept = spec["updateStrategy"].get("rollingUpdate", {"partition": spec["replicas"]})
    return bool(
        status.get("observedGeneration", 0) >= stateful_set["metadata"]["generation"]
        and status.get("readyReplicas", 0) >= spec["replicas"]
        and status.get("updatedReplicas", 0) >= spec["replicas"] - kept.get("partition", 0)
    )


_BY_STATUS: Mapping[str, Callable[[Object], bool]] = {
    "CustomResourceDefinition": lambda item: condition(item, "Established").get("status") == "True",
    "Job": lambda item: item["spec"].get("suspend") or bool(condition(item, "Complete")),
    "StatefulSet": _is_rolled_out,
}


def _wait_for(
    kubectl: Kubectl, deadline: Deadline, item: Object, ignored: Collection[str], anywhere: bool
) -> None:
    def attempt() -> None:
        namespace = f"--namespace={item['metadata']['namespace']}"
        progress = _judge(title(item), kubectl.objects(deadline, "get", _KINDS, namespace), ignored)
        if progress.stalled:
            kubectl.delete(deadline, progress.stalled)
        if progress.problems == [_NOWHERE] and not anywhere:
            return
        if progress.problems or progress.unready:
            raise pods.Unready(progress.unready, *progress.problems)

    pods.wait(kubectl, deadline, f"{title(item)} to be ready", attempt)


def _judge(wanted: str, live: list[Object], ignored: Collection[str]) -> RolloutStatus:
    workload = next((item for item in live if title(item) == wanted), None)
    if workload is None:
        return RolloutStatus(["it does not exist"])
    if workload["status"].get("observedGeneration", 0) < workload["metadata"]["generation"]:
        return RolloutStatus(["kube-controller-manager has not acted on it"])
    judge = _daemon_set if workload["kind"] == "DaemonSet" else _deployment
    return judge(workload, live, ignored)


def _daemon_set(workload: Object, live: list[Object], ignored: Collection[str]) -> RolloutStatus:
    template = workload["spec"]["template"]["spec"]
    eligible = {name_of(item) for item in live if item["kind"] == "Node" and fits(template, item)}
    needed = eligible.difference(ignored)
    revisions = owned_by(workload, "ControllerRevision", live)
    if not eligible or not revisions:
        return RolloutStatus(["it has no revision yet" if eligible else _NOWHERE])
    newest = max(revisions, key=lambda revision: revision["revision"])
    # Either will do, as for the controller: a new Kubernetes may hash the same template anew.
    current = {
        (_HASH, labels(newest)[_HASH]),
        (_POD_GENERATION, annotations(workload).get(_GENERATION)),
    }

    every = owned_by(workload, "Pod", live)
    ours = sorted((pod for pod in every if node_of(pod) in needed), key=node_of)
    bare = sorted(needed - {node_of(pod) for pod in ours})
    unready = [pod for pod in ours if not is_ready(pod)]
    old = [pod for pod in ours if is_ready(pod) and current.isdisjoint(labels(pod).items())]
    if workload["spec"]["updateStrategy"].get("type") == "OnDelete":
        old = []  # the user replaces these
    problems = [f"{node} has no Pod" for node in bare]
    if old:
        problems.append(f"the previous version still runs on {', '.join(map(node_of, old))}")

    down = eligible - {node_of(pod) for pod in every if is_ready(pod)}
    stuck = old and not bare and not unready and len(down) >= _may_be_down(workload, len(eligible))
    return RolloutStatus(problems, unready, old[0] if stuck else None)


def _may_be_down(workload: Object, nodes: int) -> int:
    limit = workload["spec"]["updateStrategy"].get("rollingUpdate", {}).get("maxUnavailable", 1)
    return max(1, math.ceil(nodes * int(limit[:-1]) / 100) if isinstance(limit, str) else limit)


def _deployment(workload: Object, live: list[Object], ignored: Collection[str]) -> RolloutStatus:
    current: list[Object] = []
    old: list[Object] = []
    for replica_set in owned_by(workload, "ReplicaSet", live):
        newest = annotations(replica_set).get(_REVISION) == annotations(workload).get(_REVISION)
        (current if newest else old).extend(
            pod
            for pod in owned_by(replica_set, "Pod", live)
            if not terminating(pod) and not finished(pod)
        )
    ours = [pod for pod in current if node_of(pod) not in ignored]
    replicas = workload["spec"]["replicas"]
    problems = [
        f"the previous version still runs in {title(pod)}"
        for pod in old
        if node_of(pod) not in ignored
    ]
    if len(current) < replicas:
        why = condition(workload, "ReplicaFailure").get("message", "")
        problems.append(f"{len(current)} of {replicas} Pods exist. {why}".rstrip())
    elif current and not ours and not any(map(is_ready, current)):
        problems.append("all of its Pods are on nodes that are down")
    return RolloutStatus(problems, [pod for pod in ours if not is_ready(pod)])
