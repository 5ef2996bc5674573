"""Emptying nodes with `kubectl drain`, and explaining a drain that cannot finish."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from saltern.deadline import Deadline, until
from saltern.errors import NotYet, SalternError
from saltern.kube import nodes, objects
from saltern.kube.kubectl import LAST_CALL, POLL, Kubectl, KubectlFailed, Object

# Pods with this label stay when no other node could take them. CoreDNS has it: its budget would
# otherwise block the drain of a cluster's only node for ever.
STAYS_ON_LAST_NODE = "saltern/stays-on-last-node"
# Seconds for one run of `kubectl drain`. Between runs, a node that has died is noticed.
ROUND = 15
# Seconds, beyond the deadline, for explaining a failure and for lifting the cordons.
AFTERMATH = 20


@dataclass(frozen=True)
class Work:
    """What it takes to drain one node."""

    cordon: bool
    ready: bool
    evict: list[Object]
    last_node: bool


def survey(kubectl: Kubectl, deadline: Deadline, names: Sequence[str]) -> dict[str, Work]:
    """The work on each of `names` that is registered."""
    live = nodes.read(kubectl, deadline)
    schedulable_nodes = [
        node
        for name, node in live.items()
        if name not in names and objects.is_ready(node) and not node["spec"].get("unschedulable")
    ]
    return {
        name: _work(kubectl, deadline, live[name], schedulable_nodes)
        for name in names
        if name in live
    }


def require_controllers(work: Mapping[str, Work]) -> None:
    orphans = [
        f"{objects.title(pod)} on {name} has no controller, so nothing would bring it back."
        for name, one in work.items()
        for pod in one.evict
        if not objects.controller(pod) and not objects.terminating(pod)
    ]
    if orphans:
        raise SalternError("\n".join([*orphans, "Delete or move such Pods, then run this again."]))


def drain(kubectl: Kubectl, deadline: Deadline, work: Mapping[str, Work]) -> None:
    """Cordon and empty the nodes, or lift Saltern's cordons and say what is in the way."""
    names = list(work)
    try:
        require_controllers(work)
        # All cordons first, so that no Pod moves to a node whose turn is next.
        for name in names:
            nodes.cordon(kubectl, deadline, name)
        until(
            deadline,
            f"the drain of {', '.join(names)}",
            lambda: _evict(kubectl, deadline, names),
            POLL,
        )
    except SalternError as error:
        raise SalternError(f"{error}\n{_lift_cordons(kubectl, names)}") from error


def _work(
    kubectl: Kubectl, deadline: Deadline, node: Object, schedulable_nodes: list[Object]
) -> Work:
    cordon = not node["spec"].get("unschedulable")
    if not objects.is_ready(node):
        # No kubelet would stop its Pods, and Kubernetes evicts them by itself.
        return Work(cordon, ready=False, evict=[], last_node=False)
    on_node = f"--field-selector=spec.nodeName={objects.name_of(node)}"
    pods = [
        pod
        for pod in kubectl.objects(deadline, "get", "pods", "--all-namespaces", on_node)
        if objects.controller(pod).get("kind") != "DaemonSet"
        and "kubernetes.io/config.mirror" not in objects.annotations(pod)
        and not objects.finished(pod)
    ]
    staying = [pod for pod in pods if STAYS_ON_LAST_NODE in objects.labels(pod)]
    last_node = any(
        not any(objects.fits(pod["spec"], to) for to in schedulable_nodes) for pod in staying
    )
    evict = [pod for pod in pods if not (last_node and pod in staying)]
    return Work(cordon, ready=True, evict=evict, last_node=last_node)


def _evict(kubectl: Kubectl, deadline: Deadline, names: Sequence[str]) -> None:
    """Run one round of evictions, and raise `NotYet` if any Pod is left."""
    work = survey(kubectl, deadline, names)
    require_controllers(work)
    complaints = []
    for name, one in work.items():
        if not one.evict or not deadline.remaining:
            continue
        seconds = math.ceil(min(ROUND, deadline.remaining))
        options = ["--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={seconds}s"]
        if one.last_node:
            options.append(f"--pod-selector=!{STAYS_ON_LAST_NODE}")
        try:
            kubectl.run_once(seconds + LAST_CALL, "drain", *options, "--", name)
        except (KubectlFailed, NotYet) as error:
            complaints.append(f"kubectl drain {name}: {str(error).splitlines()[-1]}")
    aftermath = Deadline(max(deadline.remaining, AFTERMATH))
    left = [pod for one in survey(kubectl, aftermath, names).values() for pod in one.evict]
    if left:
        budgets = kubectl.objects(aftermath, "get", "poddisruptionbudgets", "--all-namespaces")
        raise NotYet("\n".join([*(_obstacle(pod, budgets) for pod in left), *complaints]))


def _obstacle(pod: Object, budgets: list[Object]) -> str:
    subject = f"{objects.title(pod)} on {objects.node_of(pod)}"
    if objects.terminating(pod):
        return f"{subject} was evicted, but has not stopped."
    covering = [
        f"{objects.title(budget)} (healthy Pods: {budget['status']['currentHealthy']}, "
        f"needed: {budget['status']['desiredHealthy']})"
        for budget in budgets
        if budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and "selector" in budget["spec"]
        and objects.selects(budget["spec"]["selector"], pod)
    ]
    if covering:
        return f"{subject} is held by {' and '.join(covering)}."
    return f"{subject} is still there."


def _lift_cordons(kubectl: Kubectl, names: Sequence[str]) -> str:
    deadline = Deadline(AFTERMATH)
    try:
        for name in names:
            nodes.uncordon(kubectl, deadline, name)
    except SalternError as error:
        return f"{', '.join(names)} may still be cordoned: {error}"
    return f"No Pod was forced out, and Saltern has left no cordon on {', '.join(names)}."
