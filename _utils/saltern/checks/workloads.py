"""Which workloads would stop a drain, and which would suffer from it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from saltern.checks.findings import Finding
from saltern.node.kube.workloads import Kind, Obstacle

_BUDGET = "PodDisruptionBudget {namespace}/{cause}"
_TEXTS: dict[Kind, str] = {
    "no-controller": "{title} has no controller, so nothing would bring it back.",
    "closed-budget": _BUDGET + " allows no eviction even with every Pod healthy, and holds {title} "
    "on {node}. Add a replica, or relax it: `{kubectl} edit pdb {cause}`.",
    "spent-budget": _BUDGET + " allows no eviction now, so the drain of {node} would wait for "
    "{title}. See `{kubectl} describe pdb {cause}`.",
    "two-budgets": "{title} on {node} is under the PodDisruptionBudgets {cause}, and Kubernetes "
    "evicts no Pod that has several. Delete all but one: `{kubectl} get pdb`.",
    "local-volume": "volume {cause} is local to {node}, so {title} cannot start elsewhere with "
    "its data. See `{kubectl} describe pvc {cause}`.",
    "no-other-node": "{title} fits no node but {node}, so its replacement would be Pending. "
    "See `{kubectl} describe pod {pod}`.",
    "tolerates-cordon": "{title} tolerates the cordon, so its replacement may run on {node} again. "
    "See `{kubectl} describe pod {pod}`.",
}
_CERTAIN = ("no-controller", "closed-budget", "two-budgets")


def findings(
    obstacles: Iterable[Obstacle], maybe_dead: Collection[str], evict_bare_pods: str
) -> Iterator[Finding]:
    """`evict_bare_pods` is the command that allows that, or empty if the flow does already.

    Nothing is certain on a Node in `maybe_dead`: it stays Ready for a while after its host dies.
    """
    for obstacle in (each for each in obstacles if each["kind"] in _TEXTS):
        kind, node, namespace = obstacle["kind"], obstacle["node"], obstacle["namespace"]
        words = {
            "title": f"Pod {namespace}/{obstacle['pod']}",
            "kubectl": f"kubectl -n {namespace}",
        }
        finding = Finding(node, _TEXTS[kind].format(**obstacle, **words))
        if kind == "no-controller" and not evict_bare_pods:
            yield replace(finding, text=f"{finding.text} It is evicted, as evict_bare_pods allows.")
        elif kind not in _CERTAIN or node in maybe_dead:
            yield finding
        elif kind == "no-controller":
            advice = "Delete that Pod, or allow its eviction:"
            yield replace(finding, prevents="drained", advice=advice, command=evict_bare_pods)
        else:
            yield replace(finding, prevents="drained")
