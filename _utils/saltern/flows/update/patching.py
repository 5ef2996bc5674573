"""Take nodes through drain, the operator's own states, a reboot and their health gates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from saltern import components
from saltern.model import ETCD
from saltern.observe.state import ObservedState
from saltern.plan import steps
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Step
from saltern.plan.rollout import batches
from saltern.record.state import State, Unfinished
from saltern.wording import listed

_GATED = (*components.OWN_UNITS, "haproxy", "containerd")


class Patching:
    """`progress` has each patched node's boot ID. A node with another one has rebooted since."""

    def __init__(
        self, observed: ObservedState, arguments: Mapping[str, Any], earlier: Unfinished | None
    ) -> None:
        self._observed = observed
        self._reboot = bool(arguments.get("reboot"))
        self.actions = {f"apply {sls}": sls for sls in arguments.get("apply", ())}
        job = {"apply": list(arguments.get("apply", ())), "reboot": self._reboot}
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
        # The admin node may be the Salt master, whose reboot ends the flow.
        for batch in batches(desired, sorted(due, key=lambda node: node == self._observed.admin)):
            fresh = [node for node in batch if node not in patched]
            patched |= {node: self._observed.hosts[node].boot_id for node in fresh}
            planned += self._batch(desired, batch, fresh, partial(state, len(patched)))
        return planned, state(len(patched))

    def _is_due(self, node: str, patched: Mapping[str, str]) -> bool:
        if node in patched:
            return self._reboot and patched[node] == self._observed.hosts[node].boot_id
        return self._reboot or bool(self.actions)

    def _batch(
        self,
        desired: DesiredState,
        batch: Sequence[str],
        fresh: list[str],
        state: Callable[[], State],
    ) -> list[Step]:
        observed = self._observed
        drained = [node for node in map(desired.node, batch) if node.runs_kubelet]
        is_member = ETCD in desired.node(batch[0]).roles  # such a node is a batch of its own
        gate, arguments = steps.etcd_step_down(desired, batch[0]) if is_member else ([], {})
        planned = [steps.drain(observed, drained)] if drained else []
        if fresh:
            work = {node: [*gate, *self.actions] for node in fresh} if self.actions else {}
            title = f"{'patch' if self.actions else 'note the boot ID of'} {listed(fresh)}"
            planned.append(Step(title, work, observed.timeout("install"), arguments, records=state))
        if self._reboot:
            boot_ids = {node: observed.hosts[node].boot_id for node in batch}
            work = {node: [*gate, "reboot"] for node in batch}
            arguments = {**arguments, "boot_ids": sorted(boot_ids.values())}
            title = f"reboot {listed(batch)}"
            planned.append(
                Step(title, work, observed.timeout("reboot"), arguments, reboots=boot_ids)
            )
        gates = {
            node: [it for it in desired.component_names(node) if it in _GATED] for node in batch
        }
        planned.append(
            Step(f"wait for the daemons on {listed(batch)}", gates, observed.timeout("service"))
        )
        return planned + ([steps.uncordon(observed, drained)] if drained else [])
