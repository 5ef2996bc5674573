"""Waiting for Pods to be replaced, and saying why one is not ready."""

from collections.abc import Callable

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError, TimedOut
from saltern.node.kube import objects
from saltern.node.kube.kubectl import LAST_CALL, POLL, Kubectl, Object

LOG_LINES = 10


class Unready(NotYet):
    """Pods that are awaited, along with any other `problems`."""

    def __init__(self, pods: list[Object], *problems: str) -> None:
        super().__init__("\n".join([*problems, *map(trouble, pods)]))
        self.pods = pods


def on_node(
    kubectl: Kubectl, deadline: Deadline, namespace: str, selector: str, node: str
) -> list[Object]:
    return kubectl.objects(
        deadline,
        "get",
        "pods",
        f"--namespace={namespace}",
        f"--selector={selector}",
        f"--field-selector=spec.nodeName={node}",
    )


def are_leftovers(kubectl: Kubectl, deadline: Deadline, pods: list[Object]) -> bool:
    """Whether the Node of these Pods is missing, or lacks the labels that they select.

    A deleted Node's Pods outlive it, so a node that joins under its name can inherit them.
    """
    node = kubectl.get(deadline, "node", objects.node_of(pods[0]))
    return node is None or not any(objects.selects_node(pod["spec"], node) for pod in pods)


def wait_for_successors(
    kubectl: Kubectl, deadline: Deadline, old: list[Object], selector: str
) -> None:
    """Wait for ready Pods in place of deleted ones, of one namespace and node."""
    namespace, node = old[0]["metadata"]["namespace"], objects.node_of(old[0])
    old_ids = {pod["metadata"]["uid"] for pod in old}

    def attempt() -> None:
        found = on_node(kubectl, deadline, namespace, selector, node)
        if not found:
            raise NotYet(f"no Pod in {namespace} on {node} matches {selector}")
        waiting = [p for p in found if p["metadata"]["uid"] in old_ids or not objects.is_ready(p)]
        if waiting:
            raise Unready(waiting)

    wait(kubectl, deadline, f"a successor to {objects.title(old[0])}", attempt)


def wait(kubectl: Kubectl, deadline: Deadline, what: str, attempt: Callable[[], None]) -> None:
    """Repeat `attempt`. If it ends stuck on `Unready` Pods, the error has the log of one."""
    try:
        until(deadline, what, attempt, POLL)
    except TimedOut as error:
        raise _with_logs(kubectl, error) from error


def trouble(pod: Object) -> str:
    """Name a Pod that is not ready, its node and the reason."""
    node = objects.node_of(pod)
    return f"{objects.title(pod)} {f'on {node}' if node else 'has no node'}: {_reason(pod)}"


def _with_logs(kubectl: Kubectl, error: TimedOut) -> TimedOut:
    """Add the last log lines of the first Pod that a wait was stuck on."""
    stuck = error.__cause__.pods if isinstance(error.__cause__, Unready) else []
    for pod in stuck:
        container = _unready_container(pod)
        if container and (container["restartCount"] or "waiting" not in container["state"]):
            return TimedOut(f"{error}\n{_last_lines(kubectl, pod, container['name'])}")
    return error


def _unready_container(pod: Object) -> Object:
    status = pod["status"]
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    return next((container for container in containers if not container["ready"]), {})


def _reason(pod: Object) -> str:
    if objects.terminating(pod):
        return "it has not stopped yet"
    scheduled = objects.condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return _said(scheduled)
    if container := _unready_container(pod):
        state = container["state"].get("waiting") or container["state"].get("terminated")
        restarts = f" (restarts: {container['restartCount']})" if container["restartCount"] else ""
        why = _said(state) if state else "running, but not ready"
        return f"container {container['name']}: {why}{restarts}"
    return _said(pod["status"]) or f"it is {pod['status']['phase']} and not ready"


def _said(status: Object) -> str:
    return ": ".join(status[key].strip() for key in ("reason", "message") if status.get(key))


def _last_lines(kubectl: Kubectl, pod: Object, container: str) -> str:
    try:
        log = kubectl.run_once(
            LAST_CALL,
            "logs",
            f"--namespace={pod['metadata']['namespace']}",
            f"--container={container}",
            f"--tail={LOG_LINES}",
            objects.name_of(pod),
        )
    except SalternError as error:
        return f"The log of {objects.title(pod)} could not be read: {error}"
    return f"The log of {objects.title(pod)} ends:\n{log.rstrip() or '(empty)'}"
