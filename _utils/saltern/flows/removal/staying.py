"""Fit a node that has lost some roles to those that it keeps."""

from saltern import components
from saltern.common.wording import listed
from saltern.flows.removal import clients
from saltern.plan import binaries, convergence, kubernetes, teardown
from saltern.plan.desired import DesiredState
from saltern.plan.rollout import Rollout
from saltern.plan.steps import Step


def clean(desired: DesiredState, name: str, was_drained: bool) -> list[Step]:
    observed, node, keep = desired.observed, desired.node(name), desired.component_names(name)
    steps = []
    if extra := [each for each in teardown.held(observed, name) if each not in keep]:
        title = f"remove {listed(map(components.label, extra))} from {name}"
        steps.append(teardown.clean(desired, node, extra, title))
    changes = [it for it in desired.changes(name) if it.component not in clients.COMPONENTS]
    rollout = Rollout(desired, [change for change in changes if change.alters_spec])
    steps += [*rollout.installs(), *rollout.daemons(), *convergence.register(desired, [name])]
    if was_drained and node.runs_kubelet:
        steps.append(kubernetes.uncordon(observed, [node], wait=False))
    return [*steps, *binaries.prune(desired, [name], changes)]
