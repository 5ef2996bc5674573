"""Carry out each kind of step, and roll one back."""

import base64
import contextlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from saltern.common import paths
from saltern.common.deadline import Deadline, until
from saltern.common.errors import MemberFailed, NotYet
from saltern.common.wording import listed
from saltern.engine.executor import Executor
from saltern.node.etcd.snapshot import Damaged
from saltern.observe.fleet import Call
from saltern.plan import actions, steps
from saltern.plan.failure import NoVerdict, StepFailed
from saltern.plan.steps import Converge, Gated, Step

_REBOOT_POLL = 3.0


def run(step: Step, executor: Executor) -> None:
    for node, dropped in step.drops.items():
        executor.unassign(node, dropped)
    executor.note_drained(step.drained, ())
    _act(step, executor)
    executor.note_drained((), step.returned)
    if step.records:
        executor.store.save_state(step.records())


def roll_back(step: Step, executor: Executor, failure: StepFailed) -> list[str]:
    """Undo a step where it failed. Return the nodes that were rolled back."""
    if step.rollback and not failure.silent:
        for each in step.rollback:
            run(each, executor)
        return step.nodes
    if step.rollback or not isinstance(step, Converge) or isinstance(failure, NoVerdict):
        return []
    # Behind a gate, none of the nodes has passed, wherever the failure showed.
    nodes = {*(step.work if isinstance(step, Gated) else failure.causes)} - {*failure.silent}
    work: dict[str, list[actions.Action]] = defaultdict(list)
    for change in step.changes:
        if change.node in nodes and executor.reassign_previous(change):
            work[change.node] += [
                replace(action, hold_stamp=False)
                for action in step.work[change.node]
                if isinstance(action, actions.Configure) and action.key == change.component
            ]
    executor.apply(work, step.timeout)
    if work and step.recovery:
        run(step.recovery, executor)
    return sorted(work)


def _act(step: Step, executor: Executor) -> None:
    match step:
        case Gated():
            _try_change(step, executor)
        case Converge():
            executor.assign(step.changes)
            executor.apply(step.work, step.timeout)
        case steps.RebootHosts():
            executor.apply(step.work, step.timeout)
            _await_reboot(step.boot_ids, step.timeout, executor)
        case steps.DownloadSnapshot():
            _download(step, executor)
        case steps.WithSnapshot():
            _send(step, executor)
        case steps.SaveKeyring():
            executor.store.save_keyring(step.keyring)
            executor.copying.require_copy()
        case steps.DeleteKey():
            executor.fleet.delete_key(step.minion)
        case steps.Hook():
            executor.run_hook(step.runs, step.timeout)
        case _:
            executor.apply(step.work, step.timeout)


def _try_change(step: Gated, executor: Executor) -> None:
    prepared = [
        {
            node: [_with_baseline(executor, node, it) for it in own]
            for node, own in gate.work.items()
        }
        for gate in step.gates
    ]
    executor.assign(step.changes)
    executor.apply(step.work, step.timeout)
    for gate, work in zip(step.gates, prepared, strict=True):
        try:
            executor.apply(work, gate.timeout)
        except StepFailed as failure:
            raise _gate_failed(step, gate, executor, failure) from failure
    run(step.stamps, executor)


def _with_baseline(executor: Executor, node: str, gate: actions.Action) -> actions.Action:
    """Give a kubelet's gate the state of its Nodes before the change."""
    if not isinstance(gate, actions.GateKubelets):
        return gate
    before = executor.ask(node, "saltern_host.baseline", {"names": gate.nodes})
    for name in before.keys() & set(gate.unstamped):
        before[name] |= {"pressures": [], "allocatable": {}}
    return replace(gate, before=before)


def _gate_failed(step: Gated, gate: Step, executor: Executor, failure: StepFailed) -> StepFailed:
    """Blame the Node that the gate named, or else the whole batch."""
    if set(failure.causes) <= set(failure.silent):
        unknown = f"Could not tell whether this gate passes: {gate.title}."
        causes = {node: f"{why}\n{unknown}" for node, why in failure.causes.items()}
        return NoVerdict(causes, failure.silent)
    blamed = [node for node, name in step.node_names.items() if name in failure.blamed]
    nodes, journal = blamed or sorted(step.work), "Its journal could not be read."
    units = [each.spec.unit for each in step.changes if each.node == nodes[0] and each.spec.unit]
    with contextlib.suppress(StepFailed):
        journal = executor.ask(nodes[0], "saltern_host.journal", {"units": units})
    cause = f"The gate failed: {gate.title}.\n{failure}\n{journal}"
    return StepFailed(dict.fromkeys(nodes, cause.strip()), failure.silent)


def _await_reboot(boot_ids: Mapping[str, str], timeout: float, executor: Executor) -> None:
    def rebooted() -> None:
        calls = dict.fromkeys(boot_ids, Call("saltern_host.boot_id"))
        for node, reply in executor.fleet.call(calls, _REBOOT_POLL).items():
            if not reply.ok or reply.value == boot_ids[node]:
                raise NotYet(f"{node} has not {'gone down' if reply.ok else 'come back'}")

    until(Deadline(timeout), f"{listed(boot_ids)} to reboot", rebooted, interval=1)


def _download(step: steps.DownloadSnapshot, executor: Executor) -> None:
    causes = []
    for member in (step.member, *(step.fallbacks or ())):
        try:
            return executor.download(member, step.label, step.prunes)
        except (MemberFailed, Damaged) as error:
            if step.fallbacks is None:
                raise
            causes.append(error)
    executor.warnings.append(f"The old data is only in {paths.RESTORE} on the members: {causes[0]}")
    return None


def _send(step: steps.WithSnapshot, executor: Executor) -> None:
    database = step.database()
    if unpacking := {
        node: [replace(action, sha256=database.sha256)]
        for node, action in step.all_actions
        if isinstance(action, actions.Unpack)
    }:
        executor.apply(unpacking, step.timeout)
        return
    for offset, chunk in database.chunks:
        receive = actions.Receive(offset, base64.b64encode(chunk).decode())
        executor.apply(dict.fromkeys(step.work, (receive,)), step.timeout)
