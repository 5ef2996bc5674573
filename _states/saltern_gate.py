"""The gates of an update, which ask the cluster whether a changed daemon does its job.

All except ``lease_yielded`` run kubectl. Test mode starts nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import states
from saltern.common.deadline import Deadline
from saltern.node.host import election
from saltern.node.kube import gates
from saltern.node.kube.kubectl import Kubectl

__opts__: dict[str, Any]


@states.explained
def api_server(
    name: str, image: str, peer: str | None = None, timeout: float = 60
) -> states.Result:
    """Fail unless the API server at the URL ``name`` serves workloads, kubelets and controllers."""
    if not __opts__["test"]:
        gates.api_server_works(Kubectl(), Deadline(timeout), image, name, peer)
    return _passed(name)


@states.explained
def lease_yielded(name: str, unit: str, lease: str, to: str, timeout: float = 60) -> states.Result:
    """Stop this host's component ``name`` until the one on the host ``to`` is the leader."""
    if __opts__["test"]:
        return states.pending(name, f"Would stop {unit} until {to} leads.", {"restarted": unit})
    election.yield_lease(name, unit, lease, to, Deadline(timeout))
    return states.succeeded(name, f"{to} leads.", {"restarted": unit})


@states.explained
def controller_manager(
    name: str, lease: str, node: str, image: str, timeout: float = 60
) -> states.Result:
    """Fail unless the controller manager on the host ``name`` leads, and its controllers work."""
    if not __opts__["test"]:
        gates.controllers_work(Kubectl(), deadline := Deadline(timeout), image, node)
        gates.require_leader(Kubectl(), deadline, lease, name)
    return _passed(name)


@states.explained
def scheduler(name: str, lease: str, node: str, image: str, timeout: float = 60) -> states.Result:
    """Fail unless the scheduler on the host ``name`` leads, and binds a Pod to ``node``."""
    if not __opts__["test"]:
        gates.scheduler_works(Kubectl(), deadline := Deadline(timeout), image, node)
        gates.require_leader(Kubectl(), deadline, lease, name)
    return _passed(name)


@states.explained
def kubelets(
    name: str, before: Mapping[str, gates.Baseline], image: str, timeout: float = 60
) -> states.Result:
    """Fail unless each Node starts a Pod, and has kept the Pods that it had ``before``."""
    if __opts__["test"]:
        return _passed(name)
    return _passed(name, gates.kubelets_work(Kubectl(), Deadline(timeout), image, before))


@states.explained
def kube_proxies(name: str, nodes: Sequence[str], image: str, timeout: float = 60) -> states.Result:
    """Fail unless a Pod on each Node reaches a new Service."""
    if __opts__["test"]:
        return _passed(name)
    return _passed(name, gates.services_work(Kubectl(), Deadline(timeout), image, nodes))


def _passed(name: str, warnings: Sequence[str] = ()) -> states.Result:
    comment = "It would be tried." if __opts__["test"] else "It does its job."
    return states.warning(states.succeeded(name, comment), warnings)
