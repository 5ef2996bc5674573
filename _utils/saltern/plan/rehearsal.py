"""Find what would block a plan before its first step. Nothing here changes anything."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TypeVar

from saltern import components
from saltern.checks import disks, findings, leaving, space, workloads
from saltern.checks.disks import Need
from saltern.checks.findings import Finding
from saltern.common import paths
from saltern.common.wording import listed
from saltern.components import keepalived
from saltern.observe.fleet import Call, Fleet, Reply
from saltern.observe.state import ObservedState
from saltern.plan import actions
from saltern.plan.dry_runs import DryRuns
from saltern.plan.plan import Plan
from saltern.plan.steps import DownloadSnapshot

A = TypeVar("A", bound=actions.Action)

_ASKING = 120.0
_MB = 10**6
# A download's size is not known beforehand. None of them is outside this range.
_SMALLEST_DOWNLOAD, _LARGEST_DOWNLOAD = 20 * _MB, 200 * _MB
_WAL_FILES = 128 * _MB  # etcd allocates two at its first start


@dataclass(frozen=True)
class Rehearsal:
    plan: Plan
    observed: ObservedState
    fleet: Fleet
    saltenv: str
    command: Callable[..., str]  # the flow's own, with more arguments

    def run(self) -> Plan:
        """The plan with the warnings that were found, or a refusal."""
        found = [
            *self._drains(),
            *DryRuns(self.plan, self.observed, self.fleet).findings(),
            *self._user_states(),
            *self._hooks(),
            *self._virtual_ip(),
            *disks.findings(self.observed, self._needs()),
        ]
        return replace(self.plan, warnings=[*self.plan.warnings, *findings.judge(found)])

    def _all(self, kind: type[A]) -> list[tuple[str, A]]:
        planned = (pair for step in self.plan.all_steps for pair in step.all_actions)
        return [(node, action) for node, action in planned if isinstance(action, kind)]

    def _drains(self) -> Iterator[Finding]:
        observed = self.observed
        asked = observed.api_node or observed.kubectl_node
        drains = [drain for _, drain in self._all(actions.Drain)]
        checks = [check for _, check in self._all(actions.MayLeave)]
        deletions = [deletion for _, deletion in self._all(actions.DeleteNode)]
        gone = sorted({*(each.name for each in deletions), *(each.name for each in checks)})
        if not drains and not (gone and observed.api):
            return
        batches = list(dict.fromkeys(tuple(drain.nodes) for drain in drains))
        joining = {
            name: wanted
            for _, registration in self._all(actions.Register)
            for name, wanted in registration.nodes.items()
            if not (observed.api and name in observed.api.nodes)
        }
        question = {"batches": batches, "leaving": gone, "joining": joining}
        call = Call("saltern_host.obstacles", question)
        reply = self.fleet.call({asked: call}, _ASKING)[asked]
        self._require_consent(checks, reply)
        if not reply.ok:
            nodes = listed({*gone, *(name for batch in batches for name in batch)})
            why = reply.silence or reply.value
            yield Finding(asked, f"Could not tell what becomes of the Pods on {nodes}: {why}")
            return
        silent = {
            entry.node.node_name
            for name, entry in observed.state.nodes.items()
            if name not in observed.hosts
        }
        is_allowed = any(drain.evict_bare_pods for drain in drains)
        allowing = "" if is_allowed else self.command(evict_bare_pods=True)
        yield from workloads.findings(reply.value, silent, allowing)

    def _require_consent(self, checks: list[actions.MayLeave], reply: Reply) -> None:
        """With no API yet, each check's own step decides, once the flow has brought it back."""
        silent = {it.name: it.host for it in checks if it.may_be_running}
        kept = {it.name: it.host for it in checks if not it.abandon_volumes}
        off = [name for check in checks for name in check.powered_off]
        if reply.ok:
            leaving.require_off(reply.value, silent, off, self.command)
            leaving.require_no_local_volumes(reply.value, kept, self.command)
        elif silent and self.observed.api:
            why = str(reply.silence or reply.value)
            raise leaving.cannot_tell(sorted(silent.values()), why, off, self.command)

    def _user_states(self) -> Iterator[Finding]:
        mods = defaultdict(list)
        for node, action in self._all(actions.ApplyUserState):
            mods[node].append(action.state)
        calls = {
            node: Call("saltern_host.sls_errors", {"mods": own, "saltenv": self.saltenv})
            for node, own in mods.items()
        }
        for node, reply in self.fleet.call(calls, _ASKING).items() if calls else ():
            names = listed(mods[node])
            if not reply.ok:
                why = reply.silence or reply.value
                yield Finding(node, f"Could not tell whether {names} renders on {node}: {why}")
                continue
            look = f"See `salt NODE state.show_sls {','.join(mods[node])}`."
            for error in reply.value:
                yield Finding(node, f"apply {names}: {error}\n{look}", "patched")

    def _hooks(self) -> Iterator[Finding]:
        """Each SLS once for each hook and minion, with the pillar of its first run."""
        runs = defaultdict[tuple[str, str], dict[str, actions.RunHook]](dict)
        for minion, run in self._all(actions.RunHook):
            runs[run.pillar["hook"], run.state].setdefault(minion, run)
        for (hook, sls), own in runs.items():
            question = {"mods": [sls], "saltenv": self.saltenv}
            calls = {
                minion: Call("saltern_host.sls_errors", {**question, "hook": run.pillar})
                for minion, run in own.items()
            }
            for minion, reply in self.fleet.call(calls, _ASKING).items():
                where = f"hooks.{hook}: {sls} on {minion}"
                if reply.silence:
                    text = f"{where}: {reply.silence}. Bring it back, or change the hook."
                    yield Finding(minion, text, "given its hooks")
                elif not reply.ok:
                    yield Finding(minion, f"Could not tell whether {where} renders: {reply.value}")
                else:
                    for error in reply.value:
                        yield Finding(minion, f"{where}: {error}", "given its hooks")

    def _virtual_ip(self) -> Iterator[Finding]:
        """An address that no node has been given yet must be nobody's."""
        observed, name = self.observed, keepalived.NAME
        change = next((each for each in self.plan.changes if each.component == name), None)
        held = (
            part
            for each in observed.record.assignments.values()
            for part in (each.current, each.previous)
        )
        given = {part[name].spec.inputs["address"] for part in held if name in part}
        if change is None or (address := change.spec.inputs["address"]) in given:
            return
        node, call = change.node, Call("saltern_host.neighbour", {"address": address})
        holders = [name for name, host in observed.hosts.items() if address in host.addresses]
        reply = (
            Reply(holders[0], ok=True) if holders else self.fleet.call({node: call}, _ASKING)[node]
        )
        if not reply.ok:
            why = reply.silence or reply.value
            yield Finding(node, f"Could not tell whether {address} is in use: {why}")
        elif reply.value:
            text = f"api.virtual_ip: {address} is in use, by {reply.value}. Choose a free address."
            yield Finding(node, text, "given the virtual address")

    def _needs(self) -> Iterator[Need]:
        observed, database = self.observed, space.largest(self.observed)
        parts = (part for step in self.plan.all_steps for part in step.parts)
        for node in {part.member for part in parts if isinstance(part, DownloadSnapshot)}:
            yield Need(node, paths.SNAPSHOTS, "a snapshot", database, database)
        for node, start in self._all(actions.Configure):
            if start.join and not observed.hosts[node].etcd_data:
                least = database + _WAL_FILES
                yield Need(node, paths.ETCD_DATA, "etcd's data", least, least + database)
        for node, _ in self._all(actions.Defragment):
            in_use = observed.members[node].db_size_in_use
            least = 0 if observed.is_out_of_space else in_use  # a compaction comes first then
            yield Need(node, paths.ETCD_DATA, "a copy of etcd's database", least, in_use)
        for change in self.plan.changes:
            present = set(observed.hosts[change.node].binaries)
            for download in change.spec.downloads if change.component == components.HOST else ():
                if present.isdisjoint((download.path, str(PurePath(download.path).parent))):
                    sizes = _SMALLEST_DOWNLOAD, _LARGEST_DOWNLOAD
                    yield Need(change.node, paths.BINARIES, "binaries", *sizes)
