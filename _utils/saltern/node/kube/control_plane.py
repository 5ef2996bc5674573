"""Who serves the cluster, by its own account: leader leases, and the API's endpoints."""

from datetime import datetime, timezone
from typing import TypedDict

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, TimedOut
from saltern.node.kube.kubectl import Kubectl, Object
from saltern.node.kube.objects import name_of

LEASE_NAMESPACE = "kube-system"
# Seconds within which the other API servers take a dead one out of the endpoints.
ENDPOINT_EXPIRY = 30
# Seconds by which this host's clock may be ahead of a leader's.
_CLOCK_SKEW = 10


class _StillListed(NotYet):
    pass


class Leader(TypedDict):
    host: str  # its hostname
    current: bool  # it renews the lease


def leaders(kubectl: Kubectl, deadline: Deadline) -> dict[str, Leader]:
    """By lease. A lease that was given up has none."""
    leases = kubectl.objects(deadline, "get", "leases", f"--namespace={LEASE_NAMESPACE}")
    return {
        name_of(lease): Leader(host=holder(lease), current=_is_current(lease))
        for lease in leases
        if holder(lease)
    }


def holder(lease: Object) -> str:
    """Kubernetes' own daemons hold a lease as HOSTNAME_UUID."""
    return str(lease["spec"].get("holderIdentity", "")).rpartition("_")[0]


def api_endpoints(kubectl: Kubectl, deadline: Deadline) -> list[str]:
    """The addresses to which the Service `kubernetes` sends Pods."""
    selector = "--selector=kubernetes.io/service-name=kubernetes"
    slices = kubectl.objects(deadline, "get", "endpointslices", "--namespace=default", selector)
    return sorted(
        address
        for each in slices
        for endpoint in each.get("endpoints") or ()
        for address in endpoint["addresses"]
    )


def endpoint_ends(kubectl: Kubectl, deadline: Deadline, address: str) -> bool:
    """Whether `address` is out of the endpoints by the deadline."""

    def attempt() -> None:
        if address in api_endpoints(kubectl, deadline):
            raise _StillListed

    try:
        until(deadline, f"{address} to leave the API's endpoints", attempt, interval=1)
    except TimedOut as error:
        if isinstance(error.__cause__, _StillListed):
            return False
        raise
    return True


def _is_current(lease: Object) -> bool:
    spec = lease["spec"]
    if "renewTime" not in spec:
        return False
    renewed = datetime.strptime(spec["renewTime"], "%Y-%m-%dT%H:%M:%S.%f%z")
    age = (datetime.now(timezone.utc) - renewed).total_seconds()
    return bool(age < spec.get("leaseDurationSeconds", 0) + _CLOCK_SKEW)
