"""What a node proves, from the live cluster, just before it deletes something of its own.

The master plans from a record that may be old, and from answers that are minutes old by then.
"""

from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from saltern.common import paths
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, Refused, TimedOut
from saltern.node.etcd import local, safety
from saltern.node.etcd.watch import Watch
from saltern.node.host import api, facts
from saltern.node.kube import nodes

_BY_HAND = "If this host can no longer reach the cluster, reinstall it."


def require_owner(cluster_id: str) -> None:
    """A host with no owner has been cleaned already, or almost."""
    if (owner := facts.owner()) and owner["id"] != cluster_id:
        raise Refused(f"this host belongs to another cluster, named {owner['cluster']}.")


def require_no_member(name: str, endpoints: Sequence[str], timeout: float) -> None:
    """Pass if this host has no etcd data, or once a quorum confirms that `name` is no member."""
    if not facts.has_etcd_data():
        return
    watch = Watch(local.connection(endpoints), timeout)
    try:
        watch.until(
            f"etcd to confirm that {name} has left",
            lambda seen: safety.require_no_member(seen, name),
        )
    except TimedOut as error:
        raise TimedOut(f"{error}\n{_BY_HAND}") from error


def require_no_node(name: str, address: str, servers: Sequence[str], timeout: float) -> None:
    """Pass if this host has no kubelet, or once the API has no Node `name` at `address`."""
    if not Path(paths.certificate("kubelet", "client")).exists():
        return

    def attempt() -> None:
        causes = []
        for server in servers:  # not this host's haproxy, whose servers may all have left
            try:
                status, node = api.get("kubelet", server, f"/api/v1/nodes/{name}")
            except NotYet as error:
                causes.append(str(error))
                continue
            if status == HTTPStatus.OK and nodes.is_at(nodes.address_of(node), address):
                raise NotYet(f"it is registered at {address}.")
            if status in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
                return
            causes.append(f"{server}: HTTP {status}")
        raise NotYet("\n".join([*causes, _BY_HAND]))

    until(Deadline(timeout), f"the API to confirm that Node {name} has left", attempt, interval=1)
