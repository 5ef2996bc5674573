"""Bring what an earlier release stored to today's format.

To change what is stored, add a migration here: that raises FORMAT. A migration works on plain JSON
and names its own keys, so that it still means the same when the code around it has moved on.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Literal

from saltern.common.errors import NewerFormat

Kind = Literal[
    "cluster", "keyring", "node", "serial", "step", "drained", "watch", "reviewed", "history"
]
Data = dict[str, Any]


def _without_flow_options(cluster: Data) -> Data:
    """Format 1 recorded the whole pillar, even the sections that only steer a flow."""
    options = ("certificates", "check", "downloads", "preflight", "snapshots", "timeouts", "update")
    all_settings = {
        key: {section: value for section, value in settings.items() if section not in options}
        for key, settings in cluster["all_settings"].items()
    }
    return {**cluster, "all_settings": all_settings}


def _without_etcd_proxy(cluster: Data) -> Data:
    """Its members' certificates do not allow the proxy until an update has renewed them."""
    all_settings = {
        key: {**settings, "etcd": {"proxy": False, **settings["etcd"]}}
        for key, settings in cluster["all_settings"].items()
    }
    return {**cluster, "all_settings": all_settings}


def _without_kubectl_paths(node: Data) -> Data:
    """With these, every new version of Kubernetes counted as a change to Dex and to flannel."""
    node = copy.deepcopy(node)
    for part in (node["current"], node["previous"]):
        for name in part.keys() & {"dex", "flannel"}:
            part[name]["spec"]["inputs"].pop("kubectl", None)
    return node


# The first takes format 1 to 2, and so on. A kind of file that is not named stays as it is.
_MIGRATIONS: list[Mapping[Kind, Callable[[Data], Data]]] = [
    {"cluster": _without_flow_options},
    {"cluster": _without_etcd_proxy},
    # Format 4 also has a serial number and recovery keys, which an earlier release would drop.
    {"node": _without_kubectl_paths},
]
FORMAT = len(_MIGRATIONS) + 1


def require_known(found: object, newest: int, source: object) -> int:
    if not isinstance(found, int) or found < 1:
        raise ValueError(f"{found!r} is no format")
    if found > newest:
        raise NewerFormat(source, found, newest)
    return found


def migrated(kind: Kind, data: Data, found: int) -> Data:
    for migration in _MIGRATIONS[found - 1 :]:
        if kind in migration:
            data = migration[kind](data)
    return data
