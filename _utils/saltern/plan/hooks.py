"""Insert the site's own states into any plan."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from saltern import components
from saltern.common.model import ADMIN, Node
from saltern.common.wording import listed
from saltern.observe.state import ObservedState
from saltern.plan import actions
from saltern.plan.plan import Plan
from saltern.plan.steps import Converge, Hook, Step, row_beside
from saltern.record.state import State


def with_hooks(
    plan: Plan,
    observed: ObservedState,
    flow: str,
    drained: Collection[str],
    targets: Collection[str],
    *,
    joins_hosts: bool,
) -> Plan:
    """`drained` are the nodes whose missed `after_return` this flow runs."""
    state = observed.state
    # A removal that has only its check left may have stopped at `after_removal`.
    removed = {*state.nodes, *state.leaving} & {*targets} & plan.done.removed.keys()
    hooks = _Hooks(plan, observed, flow, joins_hosts, [] if plan.deferred else sorted(removed))
    steps = list(hooks.around_steps(drained))
    after = [] if plan.deferred else hooks.steps("after_flow", [hooks.admin], plan.check)
    warnings = [*plan.warnings, *dict.fromkeys(hooks.warnings)]
    return replace(plan, steps=steps, after=[*plan.after, *after], warnings=warnings)


def fence(observed: ObservedState, name: str) -> list[Hook]:
    """Each runs on another minion, and must have a state for this node."""
    node, admin = observed.state.nodes[name].node, _admin(observed, observed.state)
    pillar = _pillar("fence", observed.state.name, "heal", node)
    return [
        _hook(observed, "fence", {on: actions.RunHook(entry["sls"], pillar, is_proof=True)})
        for entry in observed.pillar.options["hooks"]["fence"]
        if (on := entry["node"] or admin) != name
    ]


def _admin(observed: ObservedState, state: State) -> str:
    able = (name for name in state.holders(ADMIN) if name in observed.hosts)
    return next(able, observed.kubectl_node)


def _hook(observed: ObservedState, name: str, runs: Mapping[str, actions.RunHook]) -> Hook:
    [sls] = {run.state for run in runs.values()}
    about = sorted(filter(None, (run.pillar["node"] for run in runs.values())))
    whom = f" for {listed(about)}" if about and about != sorted(runs) else ""
    return Hook(
        f"{name}: apply {sls} on {listed(runs)}{whom}",
        {on: [run] for on, run in runs.items()},
        observed.timeout("hook"),
        runs=runs,
        kind=name,
        about=about,
    )


def _pillar(name: str, cluster: str, flow: str, node: Node | None) -> dict[str, Any]:
    return {
        "hook": name,
        "cluster": cluster,
        "flow": flow,
        "node": node and node.name,
        "node_name": node and node.node_name,
    }


@dataclass
class _Hooks:
    plan: Plan
    observed: ObservedState
    flow: str
    joins_hosts: bool
    removed: Sequence[str]  # the nodes that this plan takes out of the cluster
    warnings: list[str] = field(default_factory=list)

    @property
    def admin(self) -> str:
        return _admin(self.observed, self.plan.done)

    def around_steps(self, drained: Collection[str]) -> Iterator[Step]:
        plan, owed, dead = self.plan, set(drained), set(self._dead)
        has_after_return = bool(self._entries("after_return"))
        overdue = sorted(filter(self._is_in_service, owed - self._returning()))
        for step in plan.steps:
            yield from self.steps("before_join", self._joining(step), step)
            # A dead node is not drained. Its Pods move once it loses its Node.
            losing = sorted(dead.intersection(_losing_node(step))) if dead else []
            dead.difference_update(losing)
            if leaving := (emptied := _nodes(step, actions.Drain.key)) + losing:
                yield from self._after_return(overdue, step)
                overdue = []
                first, *rest = *self.steps("before_drain", leaving, step), step
                yield from (first.draining(leaving) if has_after_return else first, *rest)
                yield from self.steps("after_drain", emptied, step)
                owed.update(leaving)
            else:
                yield step
            back = [node for node in _nodes(step, actions.Uncordon.key) if node in owed]
            owed.difference_update(back)
            yield from self._after_return(back, step)
        yield from self.steps("before_drain", sorted(dead), plan.check)
        yield from self._after_return(overdue, plan.check)
        yield from (
            it.past_return() for it in self.steps("after_removal", self.removed, plan.check)
        )

    @cached_property
    def _dead(self) -> set[str]:
        """The removed nodes that still have a Node, and that cannot be drained."""
        observed, nodes = self.observed, self.observed.state.nodes
        drained = {node for step in self.plan.steps for node in _nodes(step, actions.Drain.key)}
        return {
            name
            for name in nodes.keys() & {*self.removed} - drained
            if not observed.is_intact(name) and observed.kube_node(nodes[name].node)
        }

    def steps(self, name: str, nodes: Sequence[str], beside: Step) -> list[Step]:
        """A hook runs on all of these nodes at once, or on its own minion for each in turn."""
        return self._rows(self._hooks(name, nodes), beside)

    def _after_return(self, nodes: Sequence[str], beside: Step) -> list[Step]:
        hooks = self._hooks("after_return", nodes)
        hooks[-1:] = [replace(last, returned=nodes) for last in hooks[-1:]]
        return self._rows(hooks, beside)

    def _hooks(self, name: str, nodes: Sequence[str]) -> list[Hook]:
        found = []
        for entry in self._entries(name):
            if minion := entry["node"] or (self.admin if name == "after_removal" else None):
                turns = [{minion: node} for node in nodes]
            else:
                turns = [{node: node for node in nodes}]
            for turn in turns:
                runs = {
                    on: actions.RunHook(entry["sls"], self._pillar(name, node))
                    for on, node in turn.items()
                    if self._can_run(entry, on)
                }
                found += [_hook(self.observed, name, runs)] if runs else []
        return found

    def _pillar(self, name: str, node: str) -> dict[str, Any]:
        state = self.plan.begin
        entry = state.nodes.get(node) or self.plan.done.nodes.get(node)
        subject = None if name == "after_flow" else entry.node if entry else state.removed[node]
        return _pillar(name, state.name, self.flow, subject)

    def _rows(self, hooks: Sequence[Hook], beside: Step) -> list[Step]:
        why = "it is one of the pillar's hooks"
        return [row_beside(beside, hook.title, [hook], why) for hook in hooks]

    def _can_run(self, entry: Mapping[str, Any], minion: str) -> bool:
        """A dead node's own hooks must not keep it from being removed. Any other is rehearsed."""
        is_leaving = self.plan.ends_cluster or minion in self.plan.done.removed
        is_silent = minion not in self.observed.hosts
        if (is_leaving and is_silent) or minion in self._dead:
            why = "does not answer" if is_silent else "has lost its data"
            self.warnings.append(f"{minion} {why}, so its hook {entry['sls']} is skipped.")
            return False
        return True

    def _entries(self, name: str) -> Sequence[Mapping[str, Any]]:
        return list(self.observed.pillar.options["hooks"][name])

    def _joining(self, step: Step) -> list[str]:
        """The hosts on which this step puts the cluster's first file, unless they are in it."""
        if not self.joins_hosts:
            return []
        return [
            change.node
            for part in step.parts
            for change in (part.changes if isinstance(part, Converge) else ())
            if change.component == components.HOST and not self.observed.is_ours(change.node)
        ]

    def _returning(self) -> set[str]:
        return {node for step in self.plan.steps for node in _nodes(step, actions.Uncordon.key)}

    def _is_in_service(self, name: str) -> bool:
        state = self.plan.done
        if name not in state.nodes or name in state.leaving or name not in self.observed.hosts:
            return False
        seen = self.observed.kube_node(state.nodes[name].node)
        return bool(seen and not seen["cordoned_by_saltern"])


def _nodes(step: Step, action: str) -> list[str]:
    return [node for part in step.parts if part.action == action for node in part.nodes]


def _losing_node(step: Step) -> list[str]:
    """The hosts whose Node this step deletes, or lets a replacement take over."""
    return [*_nodes(step, actions.DeleteNode.key), *_nodes(step, actions.MayLeave.key)]
