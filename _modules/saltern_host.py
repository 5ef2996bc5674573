"""What Saltern's flows ask of a node.

Every job imports this anew, so what only some need is imported where it is used.
"""

import base64
import contextlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import salt.exceptions
import salt.utils.minion

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import chunks, errors, paths, tree
from saltern.common.deadline import Deadline
from saltern.node.host import facts, keys, network, record_copy

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__salt__: dict[str, Any]

_API_TIMEOUT = 30
_REHEARSAL_TIMEOUT = 90  # the master waits a little longer


def observe(
    components: Mapping[str, str | None] | None = None,
    adapters: Sequence[str] = (),
    etcd: Sequence[str] = (),
    kubectl: Mapping[str, Mapping[str, Any]] | None = None,
    runtime: bool = False,
) -> dict[str, Any]:
    """Describe this host, and the cluster as it looks from here. Nothing is changed.

    ``components`` are those to look for, each with its unit. ``adapters`` are the synced files
    that count as Saltern's code. ``kubectl`` has the minions that look at the API, each with its
    ``addons``, ``site``, ``dex`` and ``image``. With ``runtime``, also ask the package manager
    which containerd the distribution has.
    """
    seen = {
        # First, so that a job which ends while the rest is gathered is still reported.
        "jobs": jobs(),
        **facts.gather(components or {}),
        **network.gather(),
        "code": tree.synced_digest(Path(__opts__["extension_modules"]), adapters),
        "os": __grains__["os"],
        "release": __grains__.get("osrelease", ""),
        "containerd": _containerd_package() if runtime else "",
        "cpu": __grains__["cpuarch"],
        "record": record_copy.read()[0],
        "etcd": None,
        "api": None,
    }
    if Path(paths.certificate("etcd", "client")).exists():
        from saltern.node.etcd import local

        seen["etcd"] = local.observe(etcd)
    question = (kubectl or {}).get(__opts__["id"])
    if question and Path(paths.kubeconfig("admin")).exists():
        from saltern.node.kube import overview

        seen["api"] = overview.observe(**question)
    return seen


def boot_id() -> str:
    """Return the ID that the kernel draws anew at each boot."""
    return facts.boot_id()


def jobs() -> list[str]:
    """List the state runs that a flow started here and that have not ended."""
    running = (job for job in salt.utils.minion.running(__opts__) if job["fun"] == "state.apply")
    return [job["jid"] for job in running if "saltern_step" in str(job["arg"])]


def public_keys(
    names: Mapping[str, Sequence[str]], new: Sequence[str] = ()
) -> dict[str, dict[str, str]]:
    """Return the public halves of these components' TLS keys, making any that are missing.

    The keys at the paths in ``new`` get successors, which replace them with their certificates.
    """

    def public_key(path: str) -> str:
        return keys.public_key(Path(path), is_new=path in new)

    return {
        component: {name: public_key(paths.key(component, name)) for name in wanted}
        for component, wanted in names.items()
    }


def neighbour(address: str) -> str | None:
    """Return the hardware address of whoever has ``address`` on this one's network, if any."""
    from saltern.node.host import virtual_ip

    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return virtual_ip.neighbour(address)


def obstacles(
    batches: Sequence[Sequence[str]] = (),
    leaving: Sequence[str] = (),
    joining: Mapping[str, Mapping[str, Any]] | None = None,
) -> Sequence[Mapping[str, Any]]:
    """Say what stands in the way of draining these batches of Nodes. Nothing is changed.

    The Nodes in ``leaving`` never come back. ``joining`` has the labels and taints of new ones.
    """
    from saltern.node.kube import nodes, workloads

    new = [nodes.joining(*each) for each in (joining or {}).items()]
    with _rehearsing() as api:
        return workloads.foresee(*api, batches, leaving, new)


def try_addons(encrypted: str, has_new_rules: bool = False) -> Sequence[object]:
    """Say what the API would refuse of the add-ons' files, which are ``encrypted`` for this minion.

    With ``has_new_rules``, the API servers change first, and may then accept more.
    """
    from saltern.node.addons.dry_run import DryRun
    from saltern.node.host import secrets

    with _rehearsing() as api:
        files = json.loads(zlib.decompress(secrets.decrypt(__opts__["pki_dir"], encrypted)))
        return list(DryRun(*api, has_new_rules).objections(files))


def try_secrets() -> Sequence[object]:
    """Say what the API would refuse, if every Secret were written again."""
    from saltern.node.kube import rotation

    with _rehearsing() as api:
        return list(rotation.objections(*api))


def removed_apis(servers: Sequence[str], version: str) -> list[str]:
    """List the APIs that these API servers have been asked for, and that ``version`` lacks."""
    from saltern.node.kube import deprecations

    with _rehearsing() as api:
        return deprecations.removed_by(*api, servers, version)


def baseline(names: Sequence[str]) -> Mapping[str, Mapping[str, Any]]:
    """Describe these Nodes and their Pods, for a gate to compare with after a restart."""
    from saltern.node.kube import gates, kubectl

    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return gates.baseline(kubectl.Kubectl(), Deadline(_API_TIMEOUT), names)


def sls_errors(
    mods: Sequence[str], saltenv: str | None = None, hook: Mapping[str, Any] | None = None
) -> list[str]:
    """Render these SLS files, and return only what is wrong: the rest may hold secrets.

    ``hook`` is the ``saltern_hook`` pillar of a hook, which may render to no state.
    """
    # Any `pillar` makes Salt compile the pillar anew, as it does for the flow's own run.
    pillar = {"saltern_step": None, **({"saltern_hook": hook} if hook else {})}
    options = {"concurrent": True, "pillar": pillar, **({"saltenv": saltenv} if saltenv else {})}
    rendered = __salt__["state.show_low_sls"](list(mods), **options)
    __context__["retcode"] = 0
    # Salt follows a rendering error with the lines of the template around it.
    errors = [each.partition("\n\n---")[0] for each in rendered if isinstance(each, str)]
    return errors if rendered or hook else ["They hold no state."]


def journal(units: Sequence[str], lines: int | None = None) -> str:
    """Return the state and the last journal ``lines`` of these units."""
    from saltern.node.waits.units import JOURNAL_LINES, Unit

    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return "\n".join(Unit.parse(unit).report(lines or JOURNAL_LINES) for unit in units)


def read_record(offset: int = 0) -> str:
    """Return as much of the sealed copy from ``offset`` on as fits in an event, in base64."""
    return base64.b64encode(record_copy.read()[1][offset : offset + chunks.FOR_EVENTS]).decode()


@contextlib.contextmanager
def _rehearsing() -> Iterator[tuple[Any, Deadline]]:
    from saltern.node.kube.kubectl import Kubectl

    with errors.raised_as(salt.exceptions.CommandExecutionError):
        yield Kubectl(), Deadline(_REHEARSAL_TIMEOUT)


def _containerd_package() -> str:
    """The version that is installed, or else the one that would be."""
    installed = __salt__["pkg.version"]("containerd")
    return str(installed or __salt__["pkg.latest_version"]("containerd", refresh=False))
