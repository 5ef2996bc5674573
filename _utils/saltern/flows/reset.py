"""Plan a reset: take a last snapshot, and leave every host fit for a new bootstrap."""

from collections import defaultdict

from saltern import components
from saltern.checks import fencing
from saltern.checks import record as record_checks
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.wording import counted, listed
from saltern.config import values
from saltern.engine.flow import Arguments, Flow, Invocation, Prepared
from saltern.observe.state import ObservedState
from saltern.plan import actions, teardown
from saltern.plan.plan import Plan
from saltern.plan.steps import DownloadSnapshot, Step, in_phases
from saltern.record.state import State, Unfinished

KEY = "reset"


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    state = observed.state
    record_checks.require_record(observed)
    if "confirm" not in arguments:
        raise Refused(
            f"a reset ends cluster {state.name}, with every Pod and all of etcd's data.",
            "If that is what you want:",
            orchestrate(KEY, confirm=state.name, **arguments),
        )
    off = fencing.powered_off(observed, state.nodes, KEY, arguments)
    nodes = sorted(filter(observed.is_ours, observed.hosts))
    done = state.with_unfinished(KEY, Unfinished(KEY, arguments))

    snapshot = _last_snapshot(observed, done)
    stop = [teardown.stop(observed, *nodes)] if nodes else []
    steps = in_phases({"snapshot": snapshot, "stop": stop, "clean": _clean(observed, nodes)})
    vacant = dict.fromkeys(
        nodes, (actions.VerifyVacant([*components.ALL], [*components.own_units().values()]),)
    )
    check = Step(
        "check that nothing of the cluster is left",
        vacant,
        observed.timeout("check"),
        kind="verify",
    )

    warnings = []
    if not snapshot and KEY not in state.unfinished and state.etcd_founded:
        warnings.append("No member that answers has any data, so there is no last snapshot.")
    if untouched := {*off, *(state.removed.keys() - observed.hosts.keys())}:
        warnings.append(f"Not cleaned, so reinstall before using again: {listed(untouched)}.")
    return Plan(
        headline=f"Reset {counted(len(nodes), 'node')}." if state.nodes else "Nothing to reset.",
        key=KEY,
        # Until the snapshot is safe, nothing commits the operator to going on.
        begin=state if snapshot else done,
        steps=steps,
        done=done,
        check=check,
        summary=f"Cluster {state.name} is gone. `{orchestrate('bootstrap')}` starts a new one.",
        warnings=warnings,
        ends_cluster=True,
    )


def _last_snapshot(observed: ObservedState, then: State) -> list[Step]:
    if KEY in observed.state.unfinished or not observed.data_holders:
        return []
    member = observed.data_holders[0]
    return [
        DownloadSnapshot(
            f"take a last snapshot from {member}",
            member=member,
            about=[member],
            records=lambda: then,
        )
    ]


def _clean(observed: ObservedState, nodes: list[str]) -> list[Step]:
    """Nodes that hold the same components are cleaned together."""
    groups = defaultdict(list)
    for name in nodes:
        groups[tuple(teardown.held(observed, name))].append(name)
    return [
        teardown.clean_in_use(observed, names, held, f"clean {listed(names)}")
        for held, names in groups.items()
    ]


def _prepare(call: Invocation) -> Prepared:
    """A node that was removed while it was down may have come back with all that it had."""
    observed = call.master.look(call.pillar, lambda state: {*call.nodes(state), *state.removed})
    return Prepared(observed, lambda: plan(observed, call.arguments))


FLOW = Flow(
    name="reset",
    phases=("snapshot", "stop", "clean", "check"),
    prepare=_prepare,
    arguments={"confirm": values.optional(values.text), "powered_off": values.names},
)
