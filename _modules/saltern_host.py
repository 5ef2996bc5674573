"""What Saltern's flows ask of a node."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import salt.exceptions
import salt.pillar
import salt.state

import saltern_library

saltern_library.use_beside(__file__)

from saltern import components
from saltern.common import chunks, errors, paths, tree
from saltern.common.deadline import Deadline
from saltern.components.host import SYSCTLS, accept_ra
from saltern.node.host import cluster as host_cluster
from saltern.node.host import facts, keys, record_copy, virtual_ip
from saltern.node.kube import gates, nodes
from saltern.node.kube.kubectl import Kubectl
from saltern.node.kube.workloads import Obstacle, Workloads
from saltern.node.waits.units import Unit

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]

_API_TIMEOUT = 30
_ADDONS = components.in_stages(components.Stage.ADDONS)


def observe(
    etcd: Sequence[str] = (),
    dex: Mapping[str, str] | None = None,
    runtime: bool = False,
    kubectl: Mapping[str, Mapping[str, str] | None] | None = None,
) -> dict[str, Any]:
    """Describe this host, and the cluster as it looks from here. Nothing is changed.

    With ``runtime``, also ask the package manager which containerd the distribution has. With
    ``kubectl``, only the minions that it names look at the API, each with its own ``dex``.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.observe etcd='[https://192.0.2.11:2379]'
    """
    addresses = [
        (name, entry)
        for name, interface in __salt__["network.interfaces"]().items()
        for family in ("inet", "inet6", "secondary")
        for entry in interface.get(family, ())
    ]
    minion = __opts__["id"]
    asked = {minion: dex} if kubectl is None else kubectl
    advertised = facts.ra_interfaces()
    sysctls = [*SYSCTLS, *map(accept_ra, advertised), "fs.nr_open"]
    return {
        # First, so that a job which ends while the rest is gathered is still reported.
        "jobs": jobs(),
        **facts.gather({name: each.unit for name, each in components.ALL.items()}, sysctls),
        "code": tree.code_digest(Path(__opts__["extension_modules"])),
        "os": __grains__["os"],
        "release": __grains__.get("osrelease", ""),
        "containerd": _containerd_package() if runtime else "",
        "ra_interfaces": advertised,
        "cpu": __grains__["cpuarch"],
        "addresses": {entry["address"]: facts.mtu(name) for name, entry in addresses},
        "networks": facts.networks(addresses),
        "etcd": host_cluster.etcd(etcd),
        "record": record_copy.read()[0],
        "api": host_cluster.api(_ADDONS, components.SITE_ADDONS, asked[minion])
        if minion in asked
        else None,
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


def public_keys(
    names: Mapping[str, Sequence[str]], new: Sequence[str] = ()
) -> dict[str, dict[str, str]]:
    """Return the public halves of these components' TLS keys, making any that are missing.

    The keys at the paths in ``new`` get successors, which replace them with their certificates.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.public_keys names='{etcd: [server, peer]}'
    """

    def public_key(path: str) -> str:
        return keys.public_key(Path(path), is_new=path in new)

    return {
        component: {name: public_key(paths.key(component, name)) for name in wanted}
        for component, wanted in names.items()
    }


def neighbour(address: str) -> str | None:
    """Return the hardware address of the host that has ``address`` on this one's network, if any.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.neighbour 192.0.2.100
    """
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return virtual_ip.neighbour(address)


def obstacles(
    batches: Sequence[Sequence[str]] = (),
    leaving: Sequence[str] = (),
    joining: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[Obstacle]:
    """Say what stands in the way of draining these batches of Nodes. Nothing is changed.

    The Nodes in ``leaving`` never come back. ``joining`` has the labels and taints of new ones.

    CLI Example:

    .. code-block:: bash

        salt admin saltern_host.obstacles batches='[[w1], [w2]]'
    """
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        seen = Workloads.read(Kubectl(), Deadline(_API_TIMEOUT))
    return seen.obstacles(
        batches, leaving, [nodes.joining(*new) for new in (joining or {}).items()]
    )


def baseline(names: Sequence[str]) -> dict[str, gates.Baseline]:
    """Describe these Nodes and their Pods, for a gate to compare with after a restart.

    CLI Example:

    .. code-block:: bash

        salt admin saltern_host.baseline names='[w1]'
    """
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return gates.baseline(Kubectl(), Deadline(_API_TIMEOUT), names)


def sls_errors(
    mods: Sequence[str], saltenv: str | None = None, hook: Mapping[str, Any] | None = None
) -> list[str]:
    """Render these SLS files, and return only what is wrong: the rest may hold secrets.

    ``hook`` is the ``saltern_hook`` pillar of a hook, which may render to no state.

    CLI Example:

    .. code-block:: bash

        salt w1 saltern_host.sls_errors mods='[os.patches]'
    """
    # Any `pillar` makes Salt compile the pillar anew, as it does for the flow's own run.
    pillar = {"saltern_step": None, **({"saltern_hook": hook} if hook else {})}
    options = {"concurrent": True, "pillar": pillar, **({"saltenv": saltenv} if saltenv else {})}
    rendered = __salt__["state.show_low_sls"](list(mods), **options)
    __context__["retcode"] = 0
    # Salt follows a rendering error with the lines of the template around it.
    errors = [each.partition("\n\n---")[0] for each in rendered if isinstance(each, str)]
    return errors if rendered or hook else ["They hold no state."]


def journal(units: Sequence[str]) -> str:
    """Return the state and the last journal lines of these units.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.journal units='[kube-scheduler]'
    """
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return "\n".join(Unit.parse(unit).report() for unit in units)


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
        raise salt.exceptions.CommandExecutionError("This job's step is over.")
    if action and not (step and action in step["actions"]):
        raise salt.exceptions.CommandExecutionError(f"Only a flow may ask for {action}.")
    # Every SLS of Saltern's calls this, and relies on the order in which it is written.
    if rendering := salt.state.HighState.get_active():
        rendering.opts["state_auto_order"] = True
    components = {
        name: {
            **component,
            "files": {
                path: {"mode": file["mode"], "secret": file["secret"]}
                for path, file in component["files"].items()
            },
        }
        for name, component in node["components"].items()
    }
    return {**node, "components": components, "step": step or {}}


def keep_record() -> bool:
    """Store the sealed copy of the record that a flow has put in this minion's pillar.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.keep_record
    """
    # `pillar.items` would mask it on Salt 3008.
    pillar = salt.pillar.get_pillar(
        __opts__, dict(__grains__), __opts__["id"], pillarenv=__opts__["pillarenv"]
    ).compile_pillar()
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        record_copy.keep(base64.b64decode(pillar.get("saltern_node", {}).get("record", "")))
    return True


def read_record(offset: int = 0) -> str:
    """Return as much of the sealed copy from ``offset`` on as fits in an event, in base64.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_host.read_record
    """
    return base64.b64encode(record_copy.read()[1][offset : offset + chunks.FOR_EVENTS]).decode()


def _containerd_package() -> str:
    """The version that is installed, or else the one that would be."""
    installed = __salt__["pkg.version"]("containerd")
    return str(installed or __salt__["pkg.latest_version"]("containerd", refresh=False))
