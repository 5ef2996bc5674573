"""Where a role should go: the widest spread over zones, then the first name."""

from collections import Counter
from collections.abc import Iterable, Mapping

from saltern.common.errors import InvalidInput, Refused
from saltern.common.model import CONTROL_PLANE, ETCD, WORKER, Node
from saltern.common.wording import counted

USUAL_ETCD_MEMBERS = 3
WHY_NO_WORKER = (
    "A worker with etcd holds all of the cluster's data, and full access to it, beside its Pods."
)


def widest_spread(candidates: Iterable[Node], *peer_groups: Iterable[Node]) -> Node | None:
    """The candidate that spreads the first group best; later groups break ties."""
    censuses = [Counter(peer.zone for peer in peers) for peers in peer_groups]

    def crowding(node: Node) -> tuple[list[tuple[bool, int]], str]:
        # A node with no zone is not known to add one.
        return [(not node.zone or node.zone in c, c[node.zone]) for c in censuses], node.name

    return min(candidates, key=crowding, default=None)


def next_etcd_host(candidates: list[Node], members: list[Node]) -> Node | None:
    """A control-plane node if there is one, else a worker."""
    for role in (CONTROL_PLANE, WORKER):
        if host := widest_spread((node for node in candidates if role in node.roles), members):
            return host
    return None


def pick_etcd_members(
    nodes: Mapping[str, Node], count: int | None, *, on_workers: bool
) -> list[str]:
    """The nodes that run etcd when the pillar gives none the role. A member counts as a host."""
    hosts = [node for node in nodes.values() if node.runs_kubelet]
    candidates = [node for node in hosts if on_workers or node.roles & {CONTROL_PLANE, ETCD}]
    if count is None:
        count = USUAL_ETCD_MEMBERS if len(candidates) >= USUAL_ETCD_MEMBERS else 1
    if count < 1 or count % 2 == 0:
        raise InvalidInput(f"etcd.members: must be a positive odd number, not {count}.")
    if len(candidates) < count <= len(hosts):
        short = count - len(candidates)
        raise Refused(
            f"etcd.members is {count}, and only workers are left for {short} of them.",
            "Add control-plane nodes, lower etcd.members, give the etcd role to the nodes that you "
            "choose, or set etcd.on_workers: true.",
            details=[WHY_NO_WORKER],
        )
    members: list[Node] = []
    while len(members) < count:
        host = next_etcd_host(candidates, members)
        if host is None:
            raise InvalidInput(
                f"etcd.members: {counted(count, 'member')} cannot be placed on"
                f" {counted(len(hosts), 'control-plane or worker node')}."
            )
        candidates.remove(host)
        members.append(host)
    return sorted(node.name for node in members)
