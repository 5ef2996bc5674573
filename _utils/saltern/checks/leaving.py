"""What deleting a Node would put at risk: Pods that may still run, and local data."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from saltern.checks.findings import capped
from saltern.common.errors import Refused
from saltern.common.wording import listed
from saltern.node.kube.workloads import IN_USE, LOST, Obstacle, title

Command = Callable[..., str]  # the flow's own, with more arguments


def require_off(
    obstacles: Iterable[Obstacle], silent: Mapping[str, str], off: Sequence[str], command: Command
) -> None:
    """`silent` has, by Node, the hosts that may be running. `off` is what `powered_off` names."""
    found = [each for each in obstacles if each["kind"] in IN_USE and each["node"] in silent]
    pods = [each for each in found if each["kind"] == "stateful-pod"]
    with_pods = {each["node"] for each in pods}
    found = [*pods, *(each for each in found if each["node"] not in with_pods)]
    if not found:
        return
    hosts = sorted({silent[each["node"]] for each in found})
    things = listed(map(title, found))
    raise _unless_off(
        f"{listed(hosts)} may still be {'running' if pods == found else 'using'} {things}.",
        capped(f"{silent[each['node']]} does not answer. {_harm(each)}" for each in found),
        hosts,
        off,
        command,
    )


def cannot_tell(hosts: Sequence[str], why: str, off: Sequence[str], command: Command) -> Refused:
    reason = f"could not tell what {listed(hosts)} may still be running."
    details = [*(f"{host} does not answer." for host in hosts), f"The API was asked in vain: {why}"]
    return _unless_off(reason, details, hosts, off, command)


def require_no_local_volumes(
    obstacles: Iterable[Obstacle], hosts: Mapping[str, str], command: Command
) -> None:
    """`hosts` maps Node names to the hosts whose volumes must not be lost."""
    found = [each for each in obstacles if each["kind"] == LOST and each["node"] in hosts]
    if not found:
        return
    volumes = [each["cause"] for each in found]
    noun = "PersistentVolume" if len(set(volumes)) == 1 else "the PersistentVolumes"
    raise Refused(
        f"removing {listed({hosts[each['node']] for each in found})} would lose "
        f"the data in {noun} {listed({*volumes})}.",
        "Copy the data elsewhere and delete the volumes. Or, if the data may be lost:",
        command(abandon_volumes=True),
        details=capped(
            f"{each['cause']} is local to {hosts[each['node']]}, so no other node can mount it. "
            f"See `kubectl describe pv {each['cause']}`."
            for each in found
        ),
    )


def _unless_off(
    reason: str, details: list[str], hosts: Sequence[str], off: Sequence[str], command: Command
) -> Refused:
    return Refused(
        reason,
        f"Make sure that {listed(hosts)} {'is' if len(hosts) == 1 else 'are'} off, and then:",
        command(powered_off=sorted({*hosts, *off})),
        details=details,
    )


def _harm(obstacle: Obstacle) -> str:
    if obstacle["kind"] == "attached-volume":
        return f"Deleting its Node would let a second Pod write to {obstacle['cause']}."
    where = "on the same volume" if obstacle["cause"] else "under the same name"
    return f"Deleting its Node would start a second {obstacle['pod']} {where}."
