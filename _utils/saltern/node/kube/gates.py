"""Have the cluster show that a daemon does its job. Its own health check says only that it lives.

Each gate relies only on the daemons that an update restarts before its own. So an update that
repairs several of them is not held up by those that it has yet to reach.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NodeFailed, NotYet, SalternError, TimedOut
from saltern.node.kube import control_plane, network_check, nodes, objects, pods, probe
from saltern.node.kube.kubectl import LAST_CALL, POLL, Kubectl, KubectlFailed, Object
from saltern.node.kube.probe import NoRoom, Probe

_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")
_KUBELETS_TRIED = 3


class Baseline(TypedDict):
    """A node just before its daemons restart."""

    pods: list[str]  # the UIDs of its ready Pods, and of the DaemonSets of those
    pressures: list[str]
    allocatable: dict[str, str]


def api_server_works(
    kubectl: Kubectl, deadline: Deadline, image: str, server: str, peer: str | None
) -> None:
    """`server` admits a workload, and serves those who were served before. `peer` is another."""
    own = replace(kubectl, server=server)
    ready = sorted(
        name for name, node in nodes.read(own, deadline).items() if objects.is_ready(node)
    )
    with probe.running(own, deadline, image) as running:
        template = running.server(next(iter(ready), probe.NO_NODE))
        items = [running.pod(template), running.deployment(template), running.service()]
        pod, *_ = own.apply(deadline, items, "--dry-run=server")
        if not any("projected" in volume for volume in pod["spec"]["volumes"]):
            raise SalternError("It admits a Pod without mounting its service account's token.")
        # The tokens that Pods hold now were issued with the old settings.
        for issuer in dict.fromkeys([peer or server, server]):
            running.require_token_accepted(replace(kubectl, server=issuer))
    for name in ready[:1]:
        for user in (
            ["--as=system:kube-scheduler"],
            [f"--as=system:node:{name}", "--as-group=system:nodes"],
        ):
            own.run(deadline, "get", *user, f"--raw=/api/v1/nodes/{name}")
    if ready:
        _reach_a_kubelet(own, deadline, ready[:_KUBELETS_TRIED])


def controllers_work(kubectl: Kubectl, deadline: Deadline, image: str, node: str) -> None:
    """A Deployment gets a Pod, a Service its EndpointSlice, and garbage is collected."""
    with probe.running(kubectl, deadline, image) as running:
        template = running.server(node)
        template["spec"]["schedulerName"] = "none"  # so that no other daemon has a part in this
        deployment, _ = running.create(running.deployment(template), running.service())

        def has_endpoints() -> None:
            if not running.find("endpointslices"):
                raise NotYet("it has none")

        def is_collected() -> None:
            if running.find():
                raise NotYet("its Pod is still there")

        until(deadline, "a Deployment's Pod", lambda: running.pod_of("server", node), POLL)
        until(deadline, "a Service's EndpointSlice", has_endpoints, POLL)
        kubectl.delete(deadline, deployment)
        until(deadline, "a deleted Deployment to be garbage collected", is_collected, POLL)


def scheduler_works(kubectl: Kubectl, deadline: Deadline, image: str, node: str) -> None:
    """A Pod is bound. To find the node full is also a scheduler's job."""
    with contextlib.suppress(NoRoom), probe.running(kubectl, deadline, image) as running:
        running.create(running.pod(running.server(node)))

        def is_bound() -> None:
            if not objects.node_of(pod := running.pod_of("server", node)):
                raise NotYet(probe.pending(pod))

        until(deadline, "a Pod to be scheduled", is_bound, POLL)


def require_leader(kubectl: Kubectl, deadline: Deadline, lease: str, hostname: str) -> None:
    """Fail unless this host still leads. Otherwise the gate tested another instance."""
    leader = control_plane.leaders(kubectl, deadline).get(lease)
    if not leader or leader["host"] != hostname:
        now = f"{leader['host']} holds it" if leader else "nobody holds it"
        raise SalternError(f"{hostname} has not kept the lease {lease}: {now}.")


def baseline(kubectl: Kubectl, deadline: Deadline, names: Sequence[str]) -> dict[str, Baseline]:
    found = {}
    for name in names:
        if node := kubectl.get(deadline, "node", name):
            lasting = [
                pod
                for pod in _pods_on(kubectl, deadline, name)
                if objects.is_ready(pod) and pod["spec"]["restartPolicy"] == "Always"
            ]
            uids = [*map(objects.uid, lasting), *filter(None, map(_daemon_set, lasting))]
            allocatable = node["status"].get("allocatable", {})
            found[name] = Baseline(pods=uids, pressures=_pressures(node), allocatable=allocatable)
    return found


def kubelets_work(
    kubectl: Kubectl, deadline: Deadline, image: str, before: Mapping[str, Baseline]
) -> list[str]:
    """Each starts a Pod, has kept those that it had, and answers the API. Returns warnings."""
    try:
        nodes.wait_ready(kubectl, deadline, list(before))
    except TimedOut as error:
        live = nodes.read(kubectl, Deadline(LAST_CALL))
        for name in before:
            if nodes.not_ready(live, [name]):
                raise NodeFailed(name, error) from error
        raise
    warnings: list[str] = []
    with probe.running(kubectl, deadline, image) as running:
        parts = {name: f"server-{number}" for number, name in enumerate(before)}
        running.create(*(running.pod(running.server(name, parts[name])) for name in before))
        for name, part in parts.items():
            try:
                warnings += _kubelet_works(running, name, part, before[name])
            except SalternError as error:
                raise NodeFailed(name, error) from error
    return warnings


def services_work(
    kubectl: Kubectl, deadline: Deadline, image: str, names: Sequence[str]
) -> list[str]:
    """A Pod on each node reaches a Service that is newer than its kube-proxy. Returns warnings."""
    try:
        server, clients = network_check.check(kubectl, deadline, names, names, image, None)
    except NoRoom:
        server, clients = "", []
    full = [name for name in names if name not in (server, *clients)]
    return [f"Could not tell whether kube-proxy works on {name}, which is full." for name in full]


def _kubelet_works(running: Probe, name: str, part: str, before: Baseline) -> Iterator[str]:
    kubectl, deadline = running.kubectl, running.deadline

    def unready() -> list[Object]:
        """The earlier Pods that are not ready. Those that somebody deleted do not count."""
        had = [
            pod
            for pod in _pods_on(kubectl, deadline, name)
            if {objects.uid(pod), _daemon_set(pod)} & set(before["pods"])
        ]
        if lost := [pod for pod in had if objects.finished(pod) and not objects.terminating(pod)]:
            raise SalternError("\n".join([f"{name} has lost Pods.", *map(pods.trouble, lost)]))
        return [pod for pod in had if not objects.is_ready(pod) and not objects.terminating(pod)]

    def has_its_pods() -> None:
        if waiting := unready():
            raise pods.Unready(waiting)

    try:
        running.wait_ready(part, name, meanwhile=unready)
    except NoRoom:
        unready()
        if nodes.read(kubectl, deadline)[name]["status"]["allocatable"] != before["allocatable"]:
            raise
        yield f"Could not tell whether {name} starts Pods, as it is full."
    until(deadline, f"the Pods on {name} to be ready again", has_its_pods, POLL)
    node = kubectl.get(deadline, "node", name) or {}
    if new := [kind for kind in _pressures(node) if kind not in before["pressures"]]:
        raise SalternError(f"{name} reports {' and '.join(new)}, so its kubelet evicts Pods.")
    _reach_a_kubelet(kubectl, deadline, [name])


def _reach_a_kubelet(kubectl: Kubectl, deadline: Deadline, names: Sequence[str]) -> None:
    """Have the API server connect to a kubelet, as for `kubectl logs` and `exec`."""

    def attempt() -> None:
        causes = []
        for name in names:
            try:
                kubectl.run_once(LAST_CALL, "get", f"--raw=/api/v1/nodes/{name}/proxy/healthz")
            except (KubectlFailed, NotYet) as error:
                causes.append(f"{name}: {error}")
            else:
                return
        raise NotYet("\n".join(causes))

    until(deadline, "the API server to reach a kubelet", attempt, POLL)


def _pods_on(kubectl: Kubectl, deadline: Deadline, node: str) -> list[Object]:
    here, others = f"--field-selector=spec.nodeName={node}", f"--selector=!{probe.LABEL}"
    return kubectl.objects(deadline, "get", "pods", "--all-namespaces", here, others)


def _daemon_set(pod: Object) -> str:
    """A DaemonSet deletes a failed Pod at once, so only its successor shows the loss."""
    owner = objects.controller(pod)
    return str(owner["uid"]) if owner.get("kind") == "DaemonSet" else ""


def _pressures(node: Object) -> list[str]:
    return [kind for kind in _PRESSURES if objects.condition(node, kind).get("status") == "True"]
