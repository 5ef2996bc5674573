"""Proving the Pod network, Services and DNS by using them from short-lived Pods."""

import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from saltern.deadline import Deadline, until
from saltern.errors import InvalidInput, NotYet, SalternError
from saltern.kube import objects, pods
from saltern.kube.kubectl import POLL, Kubectl, Object
from saltern.model import host_port

NAMESPACE = "kube-system"
LABEL = "saltern/check"
PORT = 8080
NOBODY = 65534
# Seconds for which one client Pod keeps trying a link. Another follows it while time is left.
PATIENCE = 10
# Seconds, beyond the deadline, for deleting the Pods.
CLEANUP = 20

SERVER = 'echo "$TOKEN" > /tmp/index.html && exec httpd -f -p "$PORT" -h /tmp'

# The Pod network comes first, because Services depend on it and DNS on both.
POD_LINK, SERVICE_LINK, DNS_LINK = 11, 12, 13
CLIENT = f"""set -f
fetch() {{ seen=$(timeout 2 wget -q -O - "$1" 2>&1) && [ "$seen" = "$TOKEN" ]; }}
resolve() {{
  seen=$(timeout 3 nslookup "$1" 2>&1)
  for word in $seen; do [ "$word" = "$SERVICE_IP" ] && return; done
  return 1
}}
link() {{
  status=$1; shift
  end=$(( $(date +%s) + PATIENCE ))
  until "$@"; do
    [ "$(date +%s)" -lt "$end" ] || {{ echo "${{seen:-no answer}}"; exit "$status"; }}
    sleep 0.2
  done
}}
link {POD_LINK} fetch "$POD_URL"
link {SERVICE_LINK} fetch "$SERVICE_URL"
link {DNS_LINK} resolve "$SERVICE_NAME"
"""


def places(nodes: Sequence[str], also: Sequence[str]) -> tuple[str, list[str]]:
    """The server's node and the clients' nodes. Traffic crosses nodes whenever there are two."""
    if not nodes:
        raise InvalidInput("The Pod network cannot be checked without a node.")
    server = next((node for node in nodes if node not in also), nodes[0])
    other = next((node for node in [*nodes, *also] if node != server), server)
    return server, list(dict.fromkeys([other, *also]))


def check(
    kubectl: Kubectl,
    deadline: Deadline,
    server: str,
    clients: Sequence[str],
    image: str,
    dns_domain: str,
) -> None:
    """Return once a Pod on each of `clients` has reached one on `server`, or name the bad link."""
    _clean_up(kubectl, deadline)
    name = f"saltern-check-{secrets.token_hex(4)}"
    try:
        (service,) = kubectl.apply(deadline, [_service(name)])
        _Check(kubectl, deadline, service, image, dns_domain).run(server, clients)
    except BaseException:
        # The first failure is the one to report, and the next run deletes what is left.
        with contextlib.suppress(SalternError):
            _clean_up(kubectl, Deadline(CLEANUP))
        raise
    _clean_up(kubectl, Deadline(CLEANUP))


@dataclass(frozen=True)
class _Check:
    kubectl: Kubectl
    deadline: Deadline
    service: Object
    image: str
    dns_domain: str

    @property
    def name(self) -> str:
        return objects.name_of(self.service)

    @property
    def dns_name(self) -> str:
        return f"{self.name}.{NAMESPACE}.svc.{self.dns_domain.rstrip('.')}."

    def run(self, server_node: str, client_nodes: Sequence[str]) -> None:
        server = self._start_server(server_node)
        running = self._start_clients(server, client_nodes)
        verdicts: dict[str, str] = {}

        def attempt() -> None:
            live = self._pods()
            failed = []
            for node, name in list(running.items()):
                pod = live.get(name)
                if pod and pod["status"]["phase"] == "Succeeded":
                    del running[node]
                elif pod is None or objects.finished(pod):
                    failed.append(node)
                    if pod:
                        verdicts[node] = self._verdict(pod, server)
            if not running:
                return
            seen = [verdicts.get(node) or _pending(live.get(running[node])) for node in running]
            if failed and self.deadline.remaining > POLL:
                running.update(self._start_clients(server, failed))
            raise NotYet("\n".join(seen))

        until(self.deadline, "Pods to reach each other", attempt, POLL)

    def _start_server(self, node: str) -> Object:
        self.kubectl.apply(self.deadline, [self._pod("server", node, SERVER, PORT=str(PORT))])

        def attempt() -> Object:
            pod = next(iter(self._pods().values()), None)
            if pod and objects.is_ready(pod):
                return pod
            if pod and objects.finished(pod):
                raise SalternError(_pending(pod))
            raise NotYet(_pending(pod))

        return until(self.deadline, f"a Pod to start on {node}", attempt, POLL)

    def _start_clients(self, server: Object, nodes: Sequence[str]) -> dict[str, str]:
        """Return the name of the new Pod on each node."""
        address = self.service["spec"]["clusterIP"]
        variables = {
            "POD_URL": f"http://{host_port(server['status']['podIP'], PORT)}/",
            "SERVICE_URL": f"http://{host_port(address, PORT)}/",
            "SERVICE_IP": address,
            "SERVICE_NAME": self.dns_name,
            # Short enough for a verdict to arrive before the deadline.
            "PATIENCE": str(max(1, min(PATIENCE, int(self.deadline.remaining / 4)))),
        }
        clients = [self._pod("client", node, CLIENT, **variables) for node in nodes]
        self.kubectl.apply(self.deadline, clients)
        return {objects.node_of(pod): objects.name_of(pod) for pod in clients}

    def _pods(self) -> dict[str, Object]:
        found = self.kubectl.objects(
            self.deadline,
            "get",
            "pods",
            f"--namespace={NAMESPACE}",
            f"--selector={LABEL}={self.name}",
        )
        return {objects.name_of(pod): pod for pod in found}

    def _verdict(self, client: Object, server: Object) -> str:
        containers = client["status"].get("containerStatuses") or [{"state": {}}]
        ended = containers[0]["state"].get("terminated", {})
        here, there = objects.node_of(client), objects.node_of(server)
        links = {
            POD_LINK: f"The Pod network between {here} and {there} is broken: a Pod on {here} "
            f"cannot reach {server['status']['podIP']}. Check the network add-on and firewalls.",
            SERVICE_LINK: f"Services are broken on {here}: a Pod there reaches another directly, "
            f"but not through {self.service['spec']['clusterIP']}. Check kube-proxy.",
            DNS_LINK: f"DNS is broken on {here}: a Pod there cannot resolve {self.dns_name} "
            "Check CoreDNS, and the Pod network to the nodes that run it.",
        }
        if ended.get("exitCode") not in links:
            return _pending(client)
        return (
            f"{links[ended['exitCode']]} The Pod saw: {' '.join(ended.get('message', '').split())}"
        )

    def _pod(self, part: str, node: str, script: str, **variables: str) -> Object:
        owner = {key: self.service[key] for key in ("apiVersion", "kind")}
        owner.update(name=self.name, uid=self.service["metadata"]["uid"], controller=True)
        container = {
            "name": part,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            # The kubelet expands $(NAME) in a command, and reads $$ as $.
            "command": ["sh", "-c", script.replace("$", "$$")],
            "env": [{"name": k, "value": v} for k, v in {"TOKEN": self.name, **variables}.items()],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            },
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": f"{self.name}-{part}-{secrets.token_hex(2)}",
                "namespace": NAMESPACE,
                "labels": {LABEL: self.name, f"{LABEL}-part": part},
                # With a controller, a Pod that a killed run left behind does not stop a drain.
                "ownerReferences": [owner],
            },
            "spec": {
                "nodeName": node,
                "tolerations": [{"operator": "Exists"}],
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 0,
                "activeDeadlineSeconds": int(self.deadline.remaining) + CLEANUP,
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "securityContext": {
                    "runAsNonRoot": True,
                    "runAsUser": NOBODY,
                    "runAsGroup": NOBODY,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [container],
                "volumes": [{"name": "tmp", "emptyDir": {}}],
            },
        }


def _service(name: str) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": {LABEL: name}},
        "spec": {"selector": {LABEL: name, f"{LABEL}-part": "server"}, "ports": [{"port": PORT}]},
    }


def _pending(pod: Object | None) -> str:
    if pod is None:
        return "Something deleted the check's Pod. Is its node registered?"
    if pod["status"]["phase"] == "Running":
        return f"{objects.title(pod)} on {objects.node_of(pod)} is running, with no result yet."
    return f"A Pod does not start. {pods.trouble(pod)}"


def _clean_up(kubectl: Kubectl, deadline: Deadline) -> None:
    options = (f"--namespace={NAMESPACE}", f"--selector={LABEL}", "--wait=false")
    kubectl.run(deadline, "delete", "pods,services", "--ignore-not-found", *options)
