"""Making way for another node's instance of a leader-elected daemon."""

from http import HTTPStatus

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet
from saltern.node.host import api, units
from saltern.node.kube import control_plane


def yield_lease(component: str, unit: str, lease: str, hostname: str, deadline: Deadline) -> None:
    """Keep this host's instance stopped until the one on `hostname` has renewed the lease.

    To hold it is not enough: the holder may be the process that was there before its restart.
    """
    path = f"/apis/coordination.k8s.io/v1/namespaces/{control_plane.LEASE_NAMESPACE}/leases/{lease}"
    renewals = set()

    def attempt() -> None:
        status, found = api.get(component, api.server_of(component), path)
        if status != HTTPStatus.OK:
            raise NotYet(found.get("message", f"HTTP {status}"))
        renewals.add(found["spec"].get("renewTime"))
        if control_plane.holder(found) != hostname or len(renewals) < 2:
            raise NotYet("it has not taken the lease, although every other instance is stopped")

    with units.stopped(unit):
        until(deadline, f"{unit} on {hostname} to become the leader", attempt, interval=0.5)
