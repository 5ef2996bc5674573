"""The few things that Saltern's node states need and Salt's own states do not do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern import components, paths, states
from saltern.deadline import Deadline
from saltern.host import facts, guards, pods, stamps
from saltern.wording import listed

__opts__: dict[str, Any]

_STAMPS = Path(paths.STAMPS)


@states.explained
def unstamped(name: str, revision: str) -> states.Result:
    """Report a change unless the component ``name`` is known to work at ``revision``.

    Watching files is not enough: a run that wrote them and then stopped leaves nothing to watch.

    .. code-block:: yaml

        kubelet is due a restart:
          saltern_host.unstamped:
            - name: kubelet
            - revision: 5f2c
    """
    stamp = stamps.read(_STAMPS, name)
    if stamp and stamp.revision == revision and not stamp.drifted():
        return states.succeeded(name, "It passed its gate with these files.")
    changes = {"revision": {"old": stamp and stamp.revision, "new": revision}}
    if __opts__["test"]:
        return states.pending(name, "It would be brought up to date.", changes)
    stamps.remove(_STAMPS, name)
    return states.succeeded(name, "It is brought up to date.", changes)


@states.explained
def stamped(name: str, revision: str, files: Sequence[str]) -> states.Result:
    """Note that the component ``name`` has passed its gate at ``revision``, with these files.

    .. code-block:: yaml

        kubelet works:
          saltern_host.stamped:
            - name: kubelet
            - revision: 5f2c
            - files: [/etc/systemd/system/kubelet.service]
    """
    stamp = stamps.Stamp.of(revision, files)
    if stamp == stamps.read(_STAMPS, name):
        return states.succeeded(name, "Already stamped.")
    if __opts__["test"]:
        return states.pending(name, "Would be stamped.", {"revision": revision})
    stamps.write(_STAMPS, name, stamp)
    return states.succeeded(name, "Stamped.", {"revision": revision})


@states.explained
def unused(
    name: str,
    cluster_id: str,
    etcd_endpoints: Sequence[str] | None = None,
    node: Mapping[str, Any] | None = None,
    timeout: float = 60,
) -> states.Result:
    """Fail unless the live cluster can do without what the host ``name`` is about to delete.

    The host must belong to no cluster but ``cluster_id``. With ``etcd_endpoints``, it must not be
    a member there. With ``node``, the API must have no Node of that name and address.

    .. code-block:: yaml

        m1:
          saltern_host.unused:
            - cluster_id: 5f2c
            - etcd_endpoints: [https://192.0.2.12:2379]
            - node: {name: m1, address: 192.0.2.11, servers: [https://192.0.2.12:6444]}
    """
    deadline = Deadline(timeout)
    guards.require_owner(cluster_id)
    if etcd_endpoints is not None:
        guards.require_no_member(name, etcd_endpoints, timeout)
    if node is not None:
        guards.require_no_node(node["name"], node["address"], node["servers"], deadline.remaining)
    return states.succeeded(name, "The cluster does not use it.")


@states.explained
def pods_absent(name: str, timeout: float = 60) -> states.Result:
    """End this host's Pods, unmount their volumes and delete the Pod network's interfaces.

    .. code-block:: yaml

        No Pod is left:
          saltern_host.pods_absent
    """
    deadline = Deadline(timeout)
    left = pods.leftovers(deadline)
    if not left:
        return states.succeeded(name, "Nothing of any Pod is left.")
    if __opts__["test"]:
        return states.pending(name, "Would be removed.", left)
    pods.remove(deadline)
    return states.succeeded(name, "Removed.", left)


@states.explained
def vacant(name: str) -> states.Result:
    """Fail if this host still has any of a cluster's daemons, credentials or data.

    .. code-block:: yaml

        Nothing of the cluster is left:
          saltern_host.vacant
    """
    seen = facts.gather({name: each.unit for name, each in components.ALL.items()})
    own_units = set(components.own_units().values())
    left = [
        *map(paths.directory, seen["components"]),
        *(f"{unit}.service" for unit in own_units.intersection(seen["installed"])),
        *([paths.OWNER] if seen["owner"] else []),
        *([f"data in {paths.ETCD_DATA}"] if seen["etcd_data"] else []),
    ]
    if left:
        return states.failed(name, f"Still here: {listed(left, most=20)}.")
    return states.succeeded(name, "Nothing is left.")
