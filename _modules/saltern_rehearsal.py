"""What a flow's rehearsal tries on the API, from a node with kubectl. Nothing is changed."""

import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import salt.exceptions

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import errors
from saltern.common.deadline import Deadline
from saltern.node.addons.dry_run import DryRun
from saltern.node.host import secrets as host_secrets
from saltern.node.kube import deprecations, nodes, rotation, workloads
from saltern.node.kube.admission import Objection
from saltern.node.kube.kubectl import Kubectl

__opts__: dict[str, Any]

_TIMEOUT = 90  # the master waits a little longer


def obstacles(
    batches: Sequence[Sequence[str]] = (),
    leaving: Sequence[str] = (),
    joining: Mapping[str, Mapping[str, Any]] | None = None,
) -> Sequence[Mapping[str, Any]]:
    """Say what stands in the way of draining these batches of Nodes.

    The Nodes in ``leaving`` never come back. ``joining`` has the labels and taints of new ones.
    """
    new = [nodes.joining(*each) for each in (joining or {}).items()]
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return workloads.foresee(Kubectl(), Deadline(_TIMEOUT), batches, leaving, new)


def addons(encrypted: str, has_new_rules: bool = False) -> list[tuple[str, Objection]]:
    """Try the add-ons' files, which are ``encrypted`` for this minion, and say what would fail.

    With ``has_new_rules``, the API servers change first, and may then accept more.
    """
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        files = json.loads(zlib.decompress(host_secrets.decrypt(__opts__["pki_dir"], encrypted)))
        return list(DryRun(Kubectl(), Deadline(_TIMEOUT), has_new_rules).objections(files))


def secrets() -> list[Objection]:
    """Try to write every Secret again, and say what would fail."""
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return list(rotation.objections(Kubectl(), Deadline(_TIMEOUT)))


def removed_apis(servers: Sequence[str], version: str) -> list[str]:
    """List the APIs that these API servers have been asked for, and that ``version`` lacks."""
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return deprecations.removed_by(Kubectl(), Deadline(_TIMEOUT), servers, version)
