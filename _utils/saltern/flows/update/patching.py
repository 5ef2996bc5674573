"""Take nodes through drain, the operator's own states, the held packages and a reboot."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from saltern import components
from saltern.checks import unfinished
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.wording import listed
from saltern.components import HOST
from saltern.components.host import platforms
from saltern.components.spec import Spec
from saltern.engine.flow import Arguments
from saltern.observe.state import ObservedState
from saltern.plan import actions, kubernetes, virtual_ip
from saltern.plan.desired import NEW, Change, DesiredState
from saltern.plan.gates import Gates
from saltern.plan.rollout import batches, converge, step_down
from saltern.plan.steps import Converge, RebootHosts, Step
from saltern.record.state import State, Unfinished, settings_id

# By group of packages in `platforms.yaml`, the components that run from them.
_RUN_FROM = {"proxy": ("etcd_proxy", "haproxy"), "runtime": ("containerd",)}


@dataclass(frozen=True)
class PatchPackages(actions.Action):
    """Upgrade packages that Saltern holds, and hold them again."""

    key = "patch-packages"
    sls = "saltern.host.patched"
    packages: Sequence[str]


def require_no_minor(
    observed: ObservedState,
    arguments: Arguments,
    earlier: Unfinished | None,
    changes: Sequence[Change],
) -> None:
    """Refuse a minor upgrade during patching, which often runs unattended."""
    pending = {
        f"{components.label(change.component)} {change.recorded.spec.version} -> "
        f"{change.spec.version}"
        for change in changes
        if change.recorded and change.changes_minor
    }
    if not (pending and any(_job(arguments).values())):
        return
    cancel = ""
    if earlier and not earlier.only_check_left:
        is_begun = settings_id(observed.pillar.settings) in observed.state.all_settings
        if earlier.arguments == arguments and is_begun:
            return  # an earlier release let the two go together, and that run has to finish
        cancel = unfinished.cancel_command(observed, earlier) if _drops(earlier, {}) else ""
    rest = {key: value for key, value in arguments.items() if key not in _job(arguments)}
    first = "cancel the patching" if cancel else "upgrade first"
    raise Refused(
        "the pillar has a new minor version, and patching would roll it out too.",
        f"Set the version back in the pillar, or {first}:",
        cancel or orchestrate("update", **rest),
        details=sorted(pending),
    )


def require_same_patching(
    observed: ObservedState, arguments: Arguments, earlier: Unfinished | None
) -> None:
    """Refuse to drop a patch run that has stopped, unless it can no longer be cancelled."""
    if earlier and _drops(earlier, arguments) and unfinished.cancel_command(observed, earlier):
        reason = f"an update with apply or reboot has not finished: {_patched(earlier)}."
        raise unfinished.finish_first(observed, earlier, reason)


def _job(arguments: Arguments) -> dict[str, Any]:
    return {"apply": list(arguments.get("apply", ())), "reboot": bool(arguments.get("reboot"))}


def _drops(earlier: Unfinished, arguments: Arguments) -> bool:
    job, only = _job(earlier.arguments), arguments.get("only")
    is_narrower = only is not None and only != earlier.arguments.get("only")
    is_open = any(job.values()) and not earlier.only_check_left
    return is_open and (job != _job(arguments) or is_narrower)


def _patched(earlier: Unfinished) -> str:
    nodes = earlier.progress["patched"]
    return f"it has patched {f'only {listed(nodes, most=8)}' if nodes else 'no node'}"


class Patching:
    """`progress` has each patched node's boot ID. A node with another one has rebooted since.

    Those in its `packages_due` have had the operator's states, and not yet the held packages.
    """

    def __init__(
        self, observed: ObservedState, arguments: Arguments, earlier: Unfinished | None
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
        before = earlier.progress if earlier and resumed else {}
        self.progress = {
            "job": job,
            "patched": before.get("patched", {}),
            "packages_due": before.get("packages_due", []),
        }

    def keeps_drained(self, node: str) -> bool:
        """Its new packages may be what failed, and only their gate returns it to service."""
        return node in self.progress["packages_due"]

    def restarts(self, change: Change) -> bool:
        """Whether the upgrade of the packages does all that this change is for."""
        is_user = any(change.component in users for users in _RUN_FROM.values())
        is_same = not (change.alters_spec or change.issues or change.spec.version)
        return self.keeps_drained(change.node) and is_user and is_same and change.live

    def steps(
        self, desired: DesiredState, scope: Sequence[str], key: str
    ) -> tuple[list[Step], State]:
        """The steps, and the record as the last of them leaves it."""
        patched, planned = dict(self.progress["patched"]), list[Step]()
        owed = frozenset(self.progress["packages_due"])

        def state(count: int, packages_due: Collection[str]) -> State:
            """Built when its step ends. A copy for each step would take quadratic memory."""
            progress = {
                **self.progress,
                "patched": dict(islice(patched.items(), count)),
                "packages_due": sorted(packages_due),
            }
            flow = replace(desired.state.unfinished[key], progress=progress)
            return desired.state.with_unfinished(key, flow)

        due = [node for node in scope if node in owed or self._is_due(node, patched)]
        # An admin node may be the Salt master, whose reboot ends the flow.
        for batch in batches(desired, sorted(due, key=lambda node: node in self._observed.admins)):
            fresh = [node for node in batch if node not in patched]
            patched |= {node: self._observed.hosts[node].boot_id for node in fresh}
            owed = owed.union(fresh if self._states else ())
            upgraded = [node for node in batch if node in owed]
            planned += self._take_out(desired, batch, fresh, partial(state, len(patched), owed))
            owed = owed.difference(batch)
            if upgraded:
                step = _upgrade(desired, upgraded)
                planned.append(replace(step, records=partial(state, len(patched), owed)))
            planned += self._bring_back(desired, batch)
        return planned, state(len(patched), owed)

    def _is_due(self, node: str, patched: Mapping[str, str]) -> bool:
        if node in patched:
            return self._reboot and patched[node] == self._observed.hosts[node].boot_id
        return self._reboot or bool(self._states)

    def _take_out(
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
        return planned

    def _bring_back(self, desired: DesiredState, batch: Sequence[str]) -> list[Step]:
        observed, planned = self._observed, list[Step]()
        drained = [node for node in map(desired.node, batch) if node.runs_kubelet]
        if self._reboot:
            gate = step_down(desired, batch[0])
            boot_ids = {node: observed.hosts[node].boot_id for node in batch}
            reboot = dict.fromkeys(batch, (*gate, actions.Reboot(sorted(boot_ids.values()))))
            planned.append(
                RebootHosts(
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


def _upgrade(desired: DesiredState, nodes: Sequence[str]) -> Step:
    """Upgrade the held packages, then restart what runs from them, behind its gates.

    Those daemons get new revisions first. So wherever this stops, they have not passed their gates,
    and the next update or its cancel restarts them.
    """
    packages, changes = dict[str, list[str]](), []
    for node in nodes:
        own = desired.component_names(node)
        held = desired.specs(node, [HOST])[HOST].inputs["held_packages"]
        groups = platforms()["systems"][desired.state.nodes[node].machine.os]["packages"]
        for group, users in _RUN_FROM.items():
            specs = desired.specs(node, [name for name in users if name in own])
            # A pinned release runs in place of the package, and only the pillar changes it.
            if not any(spec.version for spec in specs.values()):
                packages.setdefault(node, []).extend(name for name in groups[group] if name in held)
                changes += [_restart(desired, node, name, spec) for name, spec in specs.items()]
    names = listed({name for own in packages.values() for name in own})
    title, timeout = f"upgrade {names} on {listed(nodes)}", desired.observed.timeout("install")
    restarts = {node: own for step in converge("", changes, 0) for node, own in step.work.items()}
    work = {
        node: [PatchPackages(packages.get(node, [])), *restarts.get(node, ())] for node in nodes
    }
    return Gates(desired).after(
        Converge(title, work, timeout, changes=changes, kind="patch-packages")
    )


def _restart(desired: DesiredState, node: str, component: str, spec: Spec) -> Change:
    """A restart with no rollback, since Saltern's files cannot undo a package upgrade."""
    key = desired.settings_of(node, component)
    return Change(node, component, spec, key, NEW, stamped=True, live=True, restart=True)
