"""The steps of a restore that put a snapshot in the place of etcd's data."""

import uuid
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

from saltern import components
from saltern.common import paths, versions
from saltern.common.model import BEFORE_RESTORE, SURVIVOR
from saltern.common.wording import listed
from saltern.components import Stage, etcd
from saltern.flows.restore.source import Source
from saltern.observe.state import ObservedState
from saltern.plan import actions, teardown
from saltern.plan.desired import DesiredState
from saltern.plan.steps import DownloadSnapshot, Step, WithSnapshot, Work
from saltern.record.state import State

STOPPED = components.own_units(Stage.ETCD, Stage.API, Stage.CONTROLLERS)
# These keep the Pods going meanwhile. Without its stamp, each is restarted or applied afterwards.
UNSTAMPED = (*components.own_units(Stage.PODS), *components.in_stages(Stage.ADDONS))
# The revision is tied to the clock, so it also passes that of any earlier restore.
_REVISIONS_A_SECOND = 10_000


def save(observed: ObservedState, source: Source) -> list[Step]:
    """Bring the members' data to the master, to restore it or before it is replaced."""
    if member := source.survivor:
        title = f"take a snapshot of the data on {member}"
        return [
            DownloadSnapshot(title, member=member, about=[member], label=SURVIVOR, prunes=False)
        ]
    members = sorted(observed.data_holders, key=lambda name: -(source.members.get(name) or 0))
    if not members:
        return []
    title, first = "take a snapshot of the data that this replaces", members[0]
    step = DownloadSnapshot(title, member=first, about=[first], label=BEFORE_RESTORE, prunes=False)
    # Data that no member can give is a reason for a restore, and so must not stop one.
    return [replace(step, fallbacks=members[1:])]


def send(desired: DesiredState, source: Source, members: list[str], halting: State) -> list[Step]:
    """`halting` is the record from the moment at which the old cluster may have stopped."""
    step = partial(WithSnapshot, timeout=desired.observed.timeout("step"), database=source.database)
    names = listed(members)
    return [
        step(f"send the snapshot to {names}", _each(members, actions.Receive())),
        step(f"verify and unpack it on {names}", _unpacks(desired, members)).recording(halting),
    ]


def swap(
    desired: DesiredState, source: Source, members: list[str], stops_kubelets: bool
) -> list[Step]:
    """`stops_kubelets` keeps Pods from starting with the CA that the snapshot would give them."""
    return [
        _halt(desired, stops_kubelets),
        *_end_later_pods(desired, source),
        Step(
            f"set the old data aside on {listed(members)}",
            _each(members, actions.Swap()),
            desired.observed.timeout("step"),
            records=lambda: desired.state,
        ),
    ]


def _each(members: Iterable[str], action: actions.Action) -> Work:
    return {name: [action] for name in members}


def can_bump_revision(desired: DesiredState, members: Collection[str]) -> bool:
    running = (desired.context(name, "etcd").settings["etcd"]["version"] for name in members)
    return all(map(versions.etcd_can_bump_revision, running))


def _unpacks(desired: DesiredState, members: list[str]) -> Work:
    settings = {name: desired.context(name, "etcd").settings for name in members}
    least_revision = int(desired.observed.now.timestamp()) * _REVISIONS_A_SECOND
    bump = least_revision if can_bump_revision(desired, members) else None
    peers = {name: etcd.peer_url(desired.node(name), settings[name]) for name in members}
    programs = {name: paths.etcd_programs(settings[name]["etcd"]["version"]) for name in members}
    token = uuid.uuid4().hex
    return {it: [actions.Unpack("", peers, it, programs[it], token, bump)] for it in members}


def _halt(desired: DesiredState, stops_kubelets: bool) -> Step:
    """Stop the old cluster, also on nodes that leave, such as a half-joined replacement."""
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
        if not source.has_node(name)
    ]
