"""What Saltern's flows ask of a node that has kubectl."""

from collections.abc import Mapping, Sequence
from typing import Any

import salt.exceptions

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import errors
from saltern.common.deadline import Deadline
from saltern.node.kube import gates, nodes
from saltern.node.kube.kubectl import Kubectl
from saltern.node.kube.workloads import Obstacle, Workloads

_API_TIMEOUT = 30


def obstacles(
    batches: Sequence[Sequence[str]] = (),
    leaving: Sequence[str] = (),
    joining: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[Obstacle]:
    """Say what stands in the way of draining these batches of Nodes. Nothing is changed.

    The Nodes in ``leaving`` never come back. ``joining`` has the labels and taints of new ones.
    """
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        seen = Workloads.read(Kubectl(), Deadline(_API_TIMEOUT))
    return seen.obstacles(
        batches, leaving, [nodes.joining(*new) for new in (joining or {}).items()]
    )


def baseline(names: Sequence[str]) -> dict[str, gates.Baseline]:
    """Describe these Nodes and their Pods, for a gate to compare with after a restart."""
    with errors.raised_as(salt.exceptions.CommandExecutionError):
        return gates.baseline(Kubectl(), Deadline(_API_TIMEOUT), names)
