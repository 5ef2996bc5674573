"""Take nodes through drain, the operator's own states, a reboot and their health gates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from saltern import components
from saltern.checks import unfinished
from saltern.observe.state import ObservedState
from saltern.plan import actions, kubernetes, virtual_ip
from saltern.plan.desired import DesiredState
from saltern.plan.rollout import batches, step_down
from saltern.plan.steps import Reboot, Step
from saltern.record.state import State, Unfinished
from saltern.wording import listed


def require_same_patching(
    observed: ObservedState, arguments: Mapping[str, Any], earlier: Unfinished | None
) -> None:
    """Refuse to drop a patch run that has stopped, unless it can no longer be cancelled."""
    if earlier and _drops(earlier, arguments) and unfinished.cancel_command(observed, earlier):
        reason = f"an update with apply or reboot has not finished: {_patched(earlier)}."
        raise unfinished.finish_first(observed, earlier, reason)


def _job(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {"apply": list(arguments.get("apply", ())), "reboot": bool(arguments.get("reboot"))}


def _drops(earlier: Unfinished, arguments: Mapping[str, Any]) -> bool:
    job, only = _job(earlier.arguments), arguments.get("only")
    is_narrower = only is not None and only != earlier.arguments.get("only")
    is_open = any(job.values()) and not earlier.only_check_left
    return is_open and (job != _job(arguments) or is_narrower)


def _patched(earlier: Unfinished) -> str:
    nodes = earlier.progress["patched"]
    return f"it has patched {f'only {listed(nodes, most=8)}' if nodes else 'no node'}"


class Patching:
    """`progress` has each patched node's boot ID. A node with another one has rebooted since."""

    def __init__(
        self, observed: ObservedState, arguments: Mapping[str, Any], earlier: Unfinished | None
    ) -> None:
        self._observed = observed
        self._reboot = bool(arguments.get("reboot"))
        self._states = [actions.ApplyUserState(sls) for sls in arguments.get("apply", ())]
        self._evict_bare_pods = "evict_bare_pods" in arguments
        self.warnings = []
        if earlier and _drops(earlier, arguments):
            self.warnings.append(f"This drops `{earlier.command}`, although {_patched(earlier)}.")
        job = _job(arguments)
        resumed = earlier is not None and earlier.progress.get("job") == job
        self.progress = {
            "job": job,
            "patched": earlier.progress["patched"] if earlier and resumed else {},
        }

    def steps(
        self, desired: DesiredState, scope: Sequence[str], key: str
    ) -> tuple[list[Step], State]:
        """The steps, and the record as the last of them leaves it."""
        patched, planned = dict(self.progress["patched"]), list[Step]()

        def state(count: int) -> State:
            """Made when its step ends: a copy for each step would grow with the nodes squared."""
            progress = {**self.progress, "patched": dict(islice(patched.items(), count))}
            flow = replace(desired.state.unfinished[key], progress=progress)
            return desired.state.with_unfinished(key, flow)

        due = [node for node in scope if self._is_due(node, patched)]
        # An admin node may be the Salt master, whose reboot ends the flow.
        for batch in batches(desired, sorted(due, key=lambda node: node in self._observed.admins)):
            fresh = [node for node in batch if node not in patched]
            patched |= {node: self._observed.hosts[node].boot_id for node in fresh}
            planned += self._batch(desired, batch, fresh, partial(state, len(patched)))
        return planned, state(len(patched))

    def _is_due(self, node: str, patched: Mapping[str, str]) -> bool:
        if node in patched:
            return self._reboot and patched[node] == self._observed.hosts[node].boot_id
        return self._reboot or bool(self._states)

    def _batch(
        self,
        desired: DesiredState,
        batch: Sequence[str],
        fresh: list[str],
        state: Callable[[], State],
    ) -> list[Step]:
        observed = self._observed
        drained = [node for node in map(desired.node, batch) if node.runs_kubelet]
        gate = step_down(desired, batch[0])  # a member is a batch of its own
        planned = [kubernetes.drain(observed, drained, self._evict_bare_pods)] if drained else []
        planned += virtual_ip.release(desired, batch[0])
        if fresh and self._states:
            # A step of its own, because `order` could put a user's state before it in one run.
            if gate:
                title = f"wait until etcd can do without {batch[0]}"
                planned.append(Step(title, {batch[0]: gate}, observed.timeout("install")))
            work = dict.fromkeys(fresh, self._states)
            planned.append(
                Step(
                    f"patch {listed(fresh)}",
                    work,
                    observed.timeout("install"),
                    records=state,
                    kind="apply",
                )
            )
        elif fresh:
            planned.append(Step(f"note the boot ID of {listed(fresh)}", records=state, about=fresh))
        if self._reboot:
            boot_ids = {node: observed.hosts[node].boot_id for node in batch}
            reboot = dict.fromkeys(batch, (*gate, actions.Reboot(sorted(boot_ids.values()))))
            planned.append(
                Reboot(
                    f"reboot {listed(batch)}", reboot, observed.timeout("reboot"), boot_ids=boot_ids
                )
            )
        daemons = {
            node: [
                actions.Configure(name)
                for name in desired.component_names(node)
                if components.ALL[name].unit
            ]
            for node in batch
        }
        planned.append(
            Step(
                f"wait for the daemons on {listed(batch)}",
                daemons,
                observed.timeout("service"),
                kind="configure",
            )
        )
        return planned + ([kubernetes.uncordon(observed, drained)] if drained else [])
