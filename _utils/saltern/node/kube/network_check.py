"""Proving the Pod network, Services, DNS and service accounts by using them as a workload does."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from saltern.common.deadline import Deadline
from saltern.common.errors import InvalidInput, NotYet
from saltern.node.kube import objects, probe
from saltern.node.kube.kubectl import POLL, Kubectl, Object
from saltern.node.kube.probe import NAMESPACE, PORT, NoRoom, Probe

# Seconds for which one client Pod keeps trying a link. Another follows it while time is left.
PATIENCE = 10

# The Pod network comes first, because Services depend on it, and the others on both.
# A client that starts with the server has to ask the Service for the server's address first.
NO_SERVER, POD_LINK, SERVICE_LINK, DNS_LINK, API_LINK, MTU_LINK, ONE_FAMILY = range(10, 17)
CLIENT = f"""set -f
fetch() {{ seen=$(timeout "${{2:-2}}" wget -q -O - "$1" 2>&1) && [ "${{seen%% *}}" = "$TOKEN" ]; }}
fetch_large() {{  # both the request and its answer fill several packets, even jumbo ones
  pad=$(printf 'X-Pad: %04000d' 0)
  seen="an MTU of $(cat /sys/class/net/eth0/mtu 2>/dev/null)"
  timeout 3 wget -q -O /dev/null --header "$pad" --header "$pad" --header "$pad" "$1" 2>/dev/null
}}
resolve() {{
  seen=$(timeout 3 nslookup "$1" 2>&1)
  for word in $seen; do [ "$word" = "$2" ] && return; done
  return 1
}}
reach_api() {{
  [ -s "$1" ] || {{ seen="no token is mounted at $1"; return 1; }}
  seen=$(timeout 2 nc "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" -e true 2>&1)
}}
fail() {{ echo "at ${{address:--}} $2"; exit "$1"; }}
link() {{
  status=$1; shift
  end=$(( $(date +%s) + PATIENCE ))
  until "$@"; do
    [ "$(date +%s)" -lt "$end" ] || fail "$status" "${{seen:-no answer}}"
    sleep 0.2
  done
}}
url() {{ case $1 in *:*) echo "http://[$1]:$PORT/";; *) echo "http://$1:$PORT/";; esac; }}
set -- $SERVICE_IPS
families=$#
[ -n "$POD_IPS" ] || {{ link {NO_SERVER} fetch "$(url "$1")" 1; POD_IPS=${{seen#* }}; }}
set -- $POD_IPS
[ $# -ge "$families" ] || fail {ONE_FAMILY} "only $*"
[ "$families" -gt 1 ] || set -- "$1"
for address; do
  link {POD_LINK} fetch "$(url "$address")"
  link {MTU_LINK} fetch_large "$(url "$address")large"
done
for address in $SERVICE_IPS; do link {SERVICE_LINK} fetch "$(url "$address")"; done
[ -n "$SERVICE_NAME" ] || exit 0
for address in $SERVICE_IPS; do link {DNS_LINK} resolve "$SERVICE_NAME" "$address"; done
link {API_LINK} reach_api "$TOKEN_FILE"
"""
_TOKEN_FILE = "/var/run/secrets/kubernetes.io/serviceaccount/token"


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
    nodes: Sequence[str],
    also: Sequence[str],
    image: str,
    dns_domain: str | None,
    dual_stack: bool = False,
) -> tuple[str, list[str]]:
    """Have Jobs reach a Deployment, or name the bad link. Return the `places` that were used.

    A node that is full is passed over. With no `dns_domain`, the check ends at the Service.
    """
    server, clients = places(nodes, also)
    try:
        with probe.running(kubectl, deadline, image) as running:
            deployment = running.deployment(running.server(server))
            service, _ = running.create(running.service(dual_stack=dual_stack), deployment)
            _Check(running, service["spec"]["clusterIPs"], dns_domain).run(server, clients)
    except NoRoom as full:
        nodes, also = ([name for name in names if name != full.node] for names in (nodes, also))
        if not nodes:
            raise
        return check(kubectl, deadline, nodes, also, image, dns_domain, dual_stack)
    return server, clients


@dataclass(frozen=True)
class _Check:
    probe: Probe
    addresses: Sequence[str]  # of the Service
    dns_domain: str | None

    @property
    def dns_name(self) -> str:
        domain = self.dns_domain
        return f"{self.probe.name}.{NAMESPACE}.svc.{domain.rstrip('.')}." if domain else ""

    def run(self, server_node: str, client_nodes: Sequence[str]) -> None:
        deadline = self.probe.deadline
        running = self._start_clients(None, client_nodes)
        verdicts: dict[str, str] = {}
        if self.dns_domain:
            self.probe.require_token_accepted(self.probe.kubectl)
        server = self.probe.wait_ready("server", server_node)

        def attempt(found: list[Object]) -> None:
            live = {objects.labels(pod)[probe.PART]: pod for pod in found}
            failed = []
            for node, part in list(running.items()):
                if pod := live.get(part):
                    probe.require_room(pod, node)
                    if pod["status"]["phase"] == "Succeeded" or _ending(pod).get("exitCode") == 0:
                        del running[node]
                    elif objects.finished(pod):
                        failed.append(node)
                        verdicts[node] = self._verdict(pod, server)
            if not running:
                return
            seen = [verdicts.get(node) or _pending(live.get(running[node])) for node in running]
            if failed and deadline.remaining > POLL:
                running.update(self._start_clients(server, failed))
            raise NotYet("\n".join(seen))

        self.probe.watch("Pods to reach each other", attempt)

    def _start_clients(self, server: Object | None, nodes: Sequence[str]) -> dict[str, str]:
        """Return the part of the probe that each node runs."""
        variables = {
            "POD_IPS": " ".join(it["ip"] for it in server["status"]["podIPs"]) if server else "",
            "SERVICE_IPS": " ".join(self.addresses),
            "PORT": str(PORT),
            "SERVICE_NAME": self.dns_name,
            "TOKEN_FILE": _TOKEN_FILE,
            # Short enough for a verdict to arrive before the deadline.
            "PATIENCE": str(max(1, min(PATIENCE, int(self.probe.deadline.remaining / 4)))),
        }
        parts = {node: f"client-{secrets.token_hex(3)}" for node in nodes}
        templates = (self.probe.template(parts[node], node, CLIENT, **variables) for node in nodes)
        self.probe.create(*map(self.probe.job, templates))
        return parts

    def _verdict(self, client: Object, server: Object) -> str:
        ended = _ending(client)
        here, there = objects.node_of(client), objects.node_of(server)
        # The shell may have spoken first, of a command that timed out.
        said = re.search(r"(?ms)^at (\S+) (.*)", ended.get("message", ""))
        address, seen = (said[1], " ".join(said[2].split())) if said else ("it", "nothing")
        links = {
            NO_SERVER: f"A Pod on {here} cannot reach one on {there} through {self.addresses[0]}.",
            ONE_FAMILY: f"A Pod on {there} has no address in the second family. Check that the "
            "network add-on is set up for dual stack.",
            POD_LINK: f"The Pod network between {here} and {there} is broken: a Pod on {here} "
            f"cannot reach {address}. Check the network add-on and firewalls.",
            MTU_LINK: f"Large packets are lost between {here} and {there}, and small ones reach "
            f"{address}. Lower flannel.mtu, or your own network's, to what the path carries.",
            SERVICE_LINK: f"Services are broken on {here}: a Pod there reaches another directly, "
            f"but not through {address}. Check kube-proxy.",
            DNS_LINK: f"DNS is broken on {here}: a Pod there cannot resolve {self.dns_name} "
            f"to {address}. Check CoreDNS, and the Pod network to the nodes that run it.",
            API_LINK: f"A Pod on {here} cannot use the API. Check the Service `kubernetes`, and "
            "the ServiceAccount admission plugin.",
        }
        if ended.get("exitCode") not in links:
            return _pending(client)
        return f"{links[ended['exitCode']]} The Pod saw: {seen}"


def _ending(pod: Object) -> Object:
    """How the Pod's container ended. The kubelet reports that before the Pod's phase."""
    containers = pod["status"].get("containerStatuses") or [{"state": {}}]
    return dict(containers[0]["state"].get("terminated", {}))


def _pending(pod: Object | None) -> str:
    if pod is None:
        return f"The check's Job has no Pod. See `kubectl -n {NAMESPACE} get events`."
    return probe.pending(pod)
