"""Turn a running cluster to dual stack.

The control plane goes first. Then each node is drained, and its Node made anew with a second Pod
subnet. flannel can follow only when all have one. Last, each node is drained again: that gives its
Pods both addresses, and restarts its flanneld, which ignores a family that a peer adds later.
"""

from collections.abc import Iterator

from saltern import config
from saltern.checks import unfinished
from saltern.common.model import KUBELET_ROLES, is_dual_stack
from saltern.config.ranges import single_stack
from saltern.observe.state import ObservedState
from saltern.plan import rollout
from saltern.plan.desired import DesiredState
from saltern.plan.steps import Step


def is_asked(observed: ObservedState) -> bool:
    return is_dual_stack(observed.pillar.settings) and not is_dual_stack(observed.state.settings)


def fixed_changes(observed: ObservedState) -> list[str]:
    """A second family may be added to the ranges. Once an API server has it, it stays."""
    new = observed.pillar.settings
    if begun := unfinished.begun_dual_stack(observed):
        return config.fixed_changes(begun, new)
    kept = single_stack(new) if is_asked(observed) else new
    return config.fixed_changes(observed.state.settings, kept)


def replace_pods(desired: DesiredState, key: str, evict_bare_pods: bool) -> Iterator[Step]:
    if is_asked(desired.observed) and _has_flannel(desired.observed):
        nodes = desired.state.holders(*KUBELET_ROLES)
        yield from rollout.replace_pods(desired, key, nodes, evict_bare_pods)


def warnings(observed: ObservedState) -> Iterator[str]:
    if is_asked(observed):
        yield "There is no way back to single stack once the first API server has restarted."
    if is_asked(observed) and not _has_flannel(observed):
        yield "The final check fails until your own network gives Pods an address in each family."


def _has_flannel(observed: ObservedState) -> bool:
    return bool(observed.state.settings["cni"]["plugin"] == "flannel")
