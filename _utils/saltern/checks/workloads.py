"""Which workloads would stop a drain, and which would suffer from it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from saltern.checks.findings import Finding
from saltern.node.kube.workloads import Kind, Obstacle

_BUDGET = "PodDisruptionBudget {namespace}/{cause}"
_TEXTS: dict[Kind, str] = {
    "no-controller": "{title} has no controller, so nothing would bring it back.",
    "runs-once": "{title} has no controller, so the drain of {node} waits for it to end.",
    "closed-budget": _BUDGET + " allows no eviction even with every Pod healthy, and holds {title} "
    "on {node}. Unless its operator acts on the cordon, relax it: `{kubectl} edit pdb {cause}`.",
    "spent-budget": _BUDGET + " allows no eviction now, so the drain of {node} would wait for "
    "{title}. See `{kubectl} describe pdb {cause}`.",
    "two-budgets": "{title} on {node} is under the PodDisruptionBudgets {cause}, and Kubernetes "
    "evicts no Pod that has several. Unless an operator deletes its own at the cordon, keep one: "
    "`{kubectl} get pdb`.",
    "local-volume": "volume {cause} is local to {node}, so {title} cannot start elsewhere with "
    "its data. See `{kubectl} describe pvc {cause}`.",
    "no-other-node": "{title} fits no node but {node}, so its replacement would be Pending. "
    "See `{kubectl} describe pod {pod}`.",
    "tolerates-cordon": "{title} tolerates the cordon, so its replacement may run on {node} again. "
    "See `{kubectl} describe pod {pod}`.",
}


def findings(
    obstacles: Iterable[Obstacle], maybe_dead: Collection[str], evict_bare_pods: str
) -> Iterator[Finding]:
    """`evict_bare_pods` is the command that allows that, or empty if the flow does already.

    No budget is certain to hold, since operators open theirs at the cordon. Nothing is certain on a
    Node in `maybe_dead`: it stays Ready for a while after its host dies.
    """
    for obstacle in (each for each in obstacles if each["kind"] in _TEXTS):
        kind, node, namespace = obstacle["kind"], obstacle["node"], obstacle["namespace"]
        words = {
            "title": f"Pod {namespace}/{obstacle['pod']}",
            "kubectl": f"kubectl -n {namespace}",
        }
        finding = Finding(node, _TEXTS[kind].format(**obstacle, **words))
        if kind in ("no-controller", "runs-once") and not evict_bare_pods:
            text = _TEXTS["no-controller"].format(**words)
            yield Finding(node, f"{text} It is evicted, as evict_bare_pods allows.")
        elif kind == "no-controller" and node not in maybe_dead:
            advice = "Delete that Pod, or allow its eviction:"
            yield replace(finding, prevents="drained", advice=advice, command=evict_bare_pods)
        else:
            yield finding
