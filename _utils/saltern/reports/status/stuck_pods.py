"""The Pods and volumes that Kubernetes will not move off a dead node until it is fenced."""

from collections.abc import Iterator

from saltern.common.commands import orchestrate, runner
from saltern.common.wording import listed
from saltern.node.kube.workloads import IN_USE, title
from saltern.observe.fleet import Call, Fleet
from saltern.observe.state import ObservedState
from saltern.reports.status.problem import ERROR, UNKNOWN, Problem, signs_of_life

_ASKING = 40.0


def problems(observed: ObservedState, fleet: Fleet) -> Iterator[Problem]:
    """It sends a job only if a node is both silent and not Ready."""
    down = {
        entry.node.node_name: name
        for name, entry in sorted(observed.state.nodes.items())
        if name not in observed.hosts
        and (seen := observed.kube_node(entry.node))
        and not (seen["ready"] or seen["fenced"] or signs_of_life(observed, name)[0])
    }
    if not (down and observed.api_node):
        return
    call = Call("saltern_host.obstacles", {"batches": [], "leaving": [*down], "joining": {}})
    [reply] = fleet.call({observed.api_node: call}, _ASKING).values()
    if not reply.ok:
        what = f"Whether Pods are stuck on {listed(down.values())}: {reply.silence or reply.value}"
        yield Problem(UNKNOWN, what, runner("status"))
        return
    for node_name, name in down.items():
        if held := [it for it in reply.value if it["node"] == node_name and it["kind"] in IN_USE]:
            yield _stuck(observed, name, listed(map(title, held)))


def _stuck(observed: ObservedState, name: str, things: str) -> Problem:
    what = f"Kubernetes will not move {things} until {name} is known to be off."
    if observed.pillar.options["hooks"]["fence"]:
        return Problem(ERROR, f"{what} Fence it:", orchestrate("heal", target=name))
    command = orchestrate("heal", target=name, powered_off=[name])
    return Problem(ERROR, f"{what} Make sure of that, and then:", command)
