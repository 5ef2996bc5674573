"""Emptying nodes with `kubectl drain`, and explaining a drain that cannot finish."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern.node.kube import evicted, nodes, objects, workloads
from saltern.node.kube.kubectl import LAST_CALL, POLL, Kubectl, KubectlFailed, Object
from saltern.node.kube.workloads import STAYS_ON_LAST_NODE, Workloads

# Seconds for one run of `kubectl drain`. Between runs, a node that has died is noticed.
ROUND = 15
# Seconds, beyond the deadline, for explaining a failure and for lifting the cordons.
AFTERMATH = 20


@dataclass(frozen=True)
class Work:
    """What it takes to drain one node."""

    cordon: bool
    ready: bool
    evict: list[Object]
    last_node: bool


@dataclass(frozen=True)
class Drain:
    kubectl: Kubectl
    deadline: Deadline
    names: Sequence[str]
    evict_bare_pods: bool = False

    def survey(self) -> dict[str, Work]:
        """The work on each node that is registered."""
        return self._work(Workloads.read(self.kubectl, self.deadline))

    def require_controllers(self, work: dict[str, Work]) -> None:
        """A Pod that runs once is waited for instead."""
        bare = [
            f"{objects.title(pod)} on {name} has no controller, so nothing would bring it back."
            for name, one in work.items()
            for pod in one.evict
            if workloads.is_bare(pod) and not workloads.runs_once(pod)
        ]
        if bare and not self.evict_bare_pods:
            raise SalternError("\n".join([*bare, "Delete such Pods, or give evict_bare_pods."]))

    def run(self) -> list[str]:
        """Cordon and empty the nodes, and return warnings. A failure lifts Saltern's cordons."""
        kubectl, deadline = self.kubectl, self.deadline
        try:
            # All cordons first, so that no Pod moves to a node whose turn is next.
            for name in self.names:
                nodes.cordon(kubectl, deadline, name)
            seen = Workloads.read(kubectl, deadline)
            work = self._work(seen)
            self.require_controllers(work)
            for name in work:
                evicted.note(kubectl, deadline, seen, name, self.names)
            until(deadline, f"the drain of {', '.join(work)}", lambda: self._evict(work), POLL)
            for name in work:
                evicted.wait_detached(kubectl, deadline, name)
        except SalternError as error:
            raise SalternError(f"{error}\n{self._lift_cordons()}") from error
        return [
            f"{objects.title(pod)} tolerates the cordon, so a new one may run on {name} again."
            for name, one in work.items()
            for pod in one.evict
            if objects.tolerates(pod["spec"], objects.CORDON_TAINT)
        ]

    def _work(self, seen: Workloads) -> dict[str, Work]:
        work = {}
        for name in filter(seen.nodes.__contains__, self.names):
            node, evict = seen.nodes[name], seen.to_evict(name, self.names)
            last_node = len(evict) < len(workloads.evictable(seen.on(name)))
            cordon = not node["spec"].get("unschedulable")
            work[name] = Work(cordon, objects.is_ready(node), evict, last_node)
        return work

    def _evict(self, work: dict[str, Work]) -> None:
        """Run one round of evictions, and raise `NotYet` if any Pod is left."""
        complaints = []
        for name, one in work.items():
            if not self.deadline.remaining or not self._left(name, one, self.deadline):
                continue
            seconds = math.ceil(min(ROUND, self.deadline.remaining))
            options = ["--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={seconds}s"]
            if one.last_node:
                options.append(f"--pod-selector=!{STAYS_ON_LAST_NODE}")
            if self.evict_bare_pods:
                options.append("--force")
            try:
                self.kubectl.run_once(seconds + LAST_CALL, "drain", *options, "--", name)
            except (KubectlFailed, NotYet) as error:
                complaints.append(f"kubectl drain {name}: {str(error).splitlines()[-1]}")
        aftermath = Deadline(max(self.deadline.remaining, AFTERMATH))
        left = [pod for name, one in work.items() for pod in self._left(name, one, aftermath)]
        if left:
            budgets = self.kubectl.objects(
                aftermath, "get", "poddisruptionbudgets", "--all-namespaces"
            )
            raise NotYet("\n".join([*(_obstacle(pod, budgets) for pod in left), *complaints]))

    def _left(self, name: str, work: Work, deadline: Deadline) -> list[Object]:
        """Only Pods that were there at the cordon. Those that tolerate it would come for ever."""
        node = self.kubectl.get(deadline, "node", name) if work.evict else None
        if not (node and objects.is_ready(node)):
            return []
        awaited, here = set(map(objects.uid, work.evict)), f"--field-selector=spec.nodeName={name}"
        found = self.kubectl.objects(deadline, "get", "pods", "--all-namespaces", here)
        return [pod for pod in workloads.evictable(found) if objects.uid(pod) in awaited]

    def _lift_cordons(self) -> str:
        deadline, names = Deadline(AFTERMATH), ", ".join(self.names)
        try:
            for name in self.names:
                nodes.uncordon(self.kubectl, deadline, name)
        except SalternError as error:
            return f"{names} may still be cordoned: {error}"
        return f"No Pod was forced out, and Saltern has left no cordon on {names}."


def _obstacle(pod: Object, budgets: list[Object]) -> str:
    subject = f"{objects.title(pod)} on {objects.node_of(pod)}"
    if objects.terminating(pod):
        return f"{subject} was evicted, but has not stopped."
    covering = [
        f"{objects.title(budget)} (healthy Pods: {budget['status']['currentHealthy']}, "
        f"needed: {budget['status']['desiredHealthy']})"
        for budget in workloads.budgets_of(pod, budgets)
    ]
    if covering:
        return f"{subject} is held by {' and '.join(covering)}."
    if workloads.is_bare(pod):
        return f"{subject} has no controller, and has not ended. See evict_bare_pods."
    return f"{subject} is still there."
