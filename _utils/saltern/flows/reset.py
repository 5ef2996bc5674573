"""Plan a reset: take a last snapshot, and leave every host fit for a new bootstrap."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saltern import components
from saltern.checks import fencing
from saltern.commands import orchestrate
from saltern.errors import Refused
from saltern.observe.state import ObservedState
from saltern.plan import steps, teardown
from saltern.plan.plan import Plan, Step
from saltern.record.state import Unfinished
from saltern.wording import counted, listed

KEY = "reset"


def plan(observed: ObservedState, arguments: Mapping[str, Any]) -> Plan:
    state = observed.state
    if "confirm" not in arguments:
        raise Refused(
            f"a reset ends cluster {state.name}, with every Pod and all of etcd's data.",
            "If that is what you want:",
            orchestrate(KEY, confirm=state.name, **arguments),
        )
    off = fencing.powered_off(observed, state.nodes, KEY, arguments)
    nodes = sorted(filter(observed.is_ours, observed.hosts))
    done = state.with_unfinished(KEY, Unfinished(KEY, arguments))

    # Until the snapshot is safe, nothing commits the operator to going on.
    begin, planned, warnings = done, [], []
    if KEY not in state.unfinished and observed.data_holders:
        begin, member = state, observed.data_holders[0]
        planned.append(Step(f"take a last snapshot from {member}", backs_up=member, records=done))
    elif KEY not in state.unfinished and state.etcd_founded:
        warnings.append("No member that answers has any data, so there is no last snapshot.")
    if nodes:
        planned += [teardown.stop(observed, *nodes), *_cleaning(observed, nodes)]
    if untouched := {*off, *(state.removed.keys() - observed.hosts.keys())}:
        warnings.append(f"Not cleaned, so reinstall before any further use: {listed(untouched)}.")
    return Plan(
        headline=f"Reset {counted(len(nodes), 'node')}." if state.nodes else "Nothing to reset.",
        key=KEY,
        begin=begin,
        steps=planned,
        done=done,
        check=Step(
            "check that nothing of the cluster is left",
            {name: ["verify-vacant"] for name in nodes},
            observed.timeout("check"),
        ),
        summary=f"Cluster {state.name} is gone. `{orchestrate('bootstrap')}` starts a new one.",
        warnings=warnings,
        ends_cluster=True,
    )


def _cleaning(observed: ObservedState, nodes: list[str]) -> list[Step]:
    """Nodes that hold the same components are cleaned together."""
    groups = defaultdict(list)
    for name in nodes:
        held = teardown.held(observed, name)
        groups[tuple(it for it in held if it not in components.ADDONS)].append(name)
    return [
        replace(
            steps.clean(observed, names[0], held, f"clean {listed(names)}"),
            work={name: ["clean"] for name in names},
            drops=dict.fromkeys(names, components.ORDER),
        )
        for held, names in groups.items()
    ]
