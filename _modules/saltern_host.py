"""What Saltern's flows ask of a node."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import salt.exceptions

import saltern_loader

saltern_loader.use_library_beside(__file__)

from saltern import components, paths, tree
from saltern.host import cluster as host_cluster
from saltern.host import facts, keys

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]


def observe(etcd: Sequence[str] = (), dex: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Describe this host, and the cluster as it looks from here. Nothing is changed.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.observe etcd='[https://192.0.2.11:2379]'
    """
    addresses = {
        entry["address"]: facts.mtu(name)
        for name, interface in __salt__["network.interfaces"]().items()
        for family in ("inet", "inet6", "secondary")
        for entry in interface.get(family, ())
    }
    return {
        # First, so that a job which ends while the rest is gathered is still reported.
        "jobs": jobs(),
        **facts.gather({name: each.unit for name, each in components.ALL.items()}),
        "code": tree.code_digest(Path(__opts__["extension_modules"])),
        "os": __grains__["os"],
        "cpu": __grains__["cpuarch"],
        "addresses": addresses,
        "etcd": host_cluster.etcd(etcd),
        "api": host_cluster.api(components.in_stages(components.Stage.ADDONS), dex),
    }


def boot_id() -> str:
    """Return the ID that the kernel draws anew at each boot.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.boot_id
    """
    return facts.boot_id()


def jobs() -> list[str]:
    """List the state runs that a flow started here and that have not ended.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.jobs
    """
    running = __salt__["saltutil.is_running"]("state.apply")
    return [job["jid"] for job in running if "saltern_step" in str(job["arg"])]


def public_keys(names: Mapping[str, Sequence[str]]) -> dict[str, dict[str, str]]:
    """Return the public halves of these components' TLS keys, making any that are missing.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.public_keys names='{etcd: [server, peer]}'
    """
    return {
        component: {name: keys.public_key(Path(paths.key(component, name))) for name in wanted}
        for component, wanted in names.items()
    }


def assignment(action: str | None = None) -> dict[str, Any]:
    """Return what the record assigns to this node, without the text of any file.

    With ``action``, fail unless a flow is asking this node for that action right now.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.assignment
    """
    node, token = __pillar__.get("saltern_node"), __pillar__.get("saltern_step")
    if not node:
        raise salt.exceptions.CommandExecutionError(
            "This minion has no saltern_node pillar. It is in no cluster, or the master does not "
            "load Saltern's external pillar: see `saltern setup`."
        )
    # Only the job that the step started takes part in it.
    step = node["step"] if node["step"] and node["step"]["token"] == token else None
    if token and not step:
        raise salt.exceptions.CommandExecutionError(
            "This job's step is over, or the master serves a cached pillar: turn pillar_cache off."
        )
    if action and not (step and action in step["actions"]):
        raise salt.exceptions.CommandExecutionError(f"Only a flow may ask for {action}.")
    components = {
        name: {
            **component,
            "files": {path: {**file, "text": None} for path, file in component["files"].items()},
        }
        for name, component in node["components"].items()
    }
    return {**node, "components": components, "step": step or {}}
