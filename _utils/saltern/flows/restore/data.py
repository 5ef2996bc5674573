"""The steps of a restore that put a snapshot in the place of etcd's data."""

import uuid
from collections.abc import Collection

from saltern import components, paths, versions
from saltern.components import Stage, etcd
from saltern.flows.restore.source import Source
from saltern.plan import actions, teardown
from saltern.plan.desired import DesiredState
from saltern.plan.steps import SendSnapshot, Step, Work
from saltern.record.state import State
from saltern.wording import listed

STOPPED = components.own_units(Stage.ETCD, Stage.API, Stage.CONTROLLERS)
# These keep the Pods going meanwhile. Without its stamp, each is restarted or applied afterwards.
UNSTAMPED = (*components.own_units(Stage.PODS), *components.in_stages(Stage.ADDONS))
# The revision is tied to the clock, so it also passes that of any earlier restore.
_REVISIONS_A_SECOND = 10_000


def replace_data(
    desired: DesiredState, source: Source, members: list[str], halting: State, stops_kubelets: bool
) -> list[Step]:
    """`halting` is the record from the moment at which the old cluster may have stopped.

    `stops_kubelets` keeps Pods from starting with the CA that the snapshot would give them.
    """
    timeout, names = desired.observed.timeout("step"), listed(members)

    def each(action: actions.Action) -> Work:
        return {name: [action] for name in members}

    unpack = _unpack(desired, source, members)
    return [
        SendSnapshot(
            f"send the snapshot to {names}", each(actions.Receive()), timeout, chunks=source.chunks
        ),
        Step(f"verify and unpack it on {names}", each(unpack), timeout, records=lambda: halting),
        _halt(desired, stops_kubelets),
        *_end_later_pods(desired, source),
        Step(
            f"set the old data aside on {names}",
            each(actions.Swap()),
            timeout,
            records=lambda: desired.state,
        ),
    ]


def can_bump_revision(desired: DesiredState, members: Collection[str]) -> bool:
    running = (desired.context(name, "etcd").settings["etcd"]["version"] for name in members)
    return all(map(versions.etcd_can_bump_revision, running))


def _unpack(desired: DesiredState, source: Source, members: list[str]) -> actions.Unpack:
    settings = {name: desired.context(name, "etcd").settings for name in members}
    least_revision = int(desired.observed.now.timestamp()) * _REVISIONS_A_SECOND
    return actions.Unpack(
        sha256=source.sha256,
        peers={name: etcd.peer_url(desired.node(name), settings[name]) for name in members},
        programs={name: paths.etcd_programs(settings[name]["etcd"]["version"]) for name in members},
        cluster_token=uuid.uuid4().hex,
        least_revision=least_revision if can_bump_revision(desired, members) else None,
    )


def _halt(desired: DesiredState, stops_kubelets: bool) -> Step:
    """Also on the nodes that leave, such as a replacement that had half joined."""
    observed = desired.observed
    staying = desired.state.nodes.keys() & observed.hosts.keys()
    nodes = sorted(staying | set(filter(observed.is_ours, desired.state.removed)))
    drops = {
        name: extra
        for name in staying
        if (
            extra := sorted(
                observed.record.assigned(name).keys() - set(desired.component_names(name))
            )
        )
    }
    halt = actions.Halt([*["kubelet"] * stops_kubelets, *reversed(STOPPED.values())], UNSTAMPED)
    return Step(
        "stop the control plane and etcd",
        {name: [halt] for name in nodes},
        observed.timeout("step"),
        drops=drops,
    )


def _end_later_pods(desired: DesiredState, source: Source) -> list[Step]:
    """A node that joined later registers anew, and may then be given another subnet."""
    observed = desired.observed
    return [
        teardown.clean_in_use(
            observed, [name], ["kubelet"], f"end the Pods on {name}, which the snapshot lacks"
        )
        for name in sorted(desired.state.nodes)
        if observed.is_ours(name) and "kubelet" in observed.hosts[name].components
        if "kubelet" not in source.record.assigned(name)
    ]
