"""Plan a rotation: trust the new keys beside the old, move everything to them, drop the old."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from saltern import config
from saltern.checks import etcd as etcd_checks
from saltern.checks import inventory, space, unfinished
from saltern.checks import record as record_checks
from saltern.common.commands import orchestrate, runner
from saltern.common.errors import Refused
from saltern.common.model import dex_enabled
from saltern.common.pki import Keyring
from saltern.common.wording import listed
from saltern.config import values
from saltern.engine import history
from saltern.engine.flow import Arguments, Flow, Invocation, Prepared
from saltern.flows.rotate import keys
from saltern.flows.rotate.steps import KEY, Rotation
from saltern.observe.state import ObservedState
from saltern.plan import final_check
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Plan
from saltern.record import sealing
from saltern.record.rendering import topology_of
from saltern.record.state import Unfinished

_NAMES = {
    keys.CAS: "the CAs",
    keys.SERVICE_ACCOUNT_KEY: "the service-account key",
    keys.ENCRYPTION_KEY: "the encryption key",
}


def plan(
    observed: ObservedState, arguments: Arguments, kubeconfigs: Sequence[tuple[str, str]]
) -> Plan:
    """`kubeconfigs` are those that were issued to people: each one's CA, and whom it is for."""
    what = _checked(observed, arguments)
    earlier = observed.state.unfinished.get(KEY)
    is_resumed = earlier is not None and earlier.progress["what"] == what
    progress: Mapping[str, Any] = (
        earlier.progress
        if earlier and is_resumed
        else {"id": uuid.uuid4().hex, "what": what, "drained": []}
    )
    if keys.CAS in what and not is_resumed and "confirm" not in arguments:
        raise Refused(
            "new CAs invalidate every kubeconfig outside the nodes, with no way to cancel.",
            "If that is what you want:",
            orchestrate("rotate", **arguments, confirm=observed.state.name),
        )
    keyrings = _keyrings(observed, what, progress["id"])
    state = observed.state.with_unfinished(KEY, Unfinished("rotate", arguments, progress))
    current = replace(observed, record=replace(observed.record, keyring=keyrings[0]))
    desired = DesiredState(current, state, topology_of(state))
    rotation = Rotation(desired, what, keyrings, "evict_bare_pods" in arguments)
    first = rotation.first_changes()
    repaired = [
        change.node
        for change in first
        if change.component == "etcd" and not (change.live and change.stamped)
    ]
    etcd_checks.require_healthy(observed, joining=(), repaired=repaired)
    space.require_room(observed)
    members, names = (
        [node.name for node in desired.topology.etcd_members],
        listed(map(_NAMES.__getitem__, what)),
    )
    return Plan(
        headline=f"{'Finish replacing' if is_resumed else 'Replace'} {names}.",
        key=KEY,
        begin=state,
        steps=list(rotation.steps(first)),
        done=replace(state, distrusted=sorted(state.removed)) if keys.CAS in what else state,
        check=final_check.step(desired, members[0], final_check.Faults(), members, (), state.nodes),
        summary=f"Cluster {state.name} works, and has replaced {names}.",
        warnings=list(_warnings(observed, what, keyrings[-1], kubeconfigs)),
    )


def _checked(observed: ObservedState, arguments: Arguments) -> list[str]:
    """What is to be replaced; or a refusal."""
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    unfinished.require_none(observed, harmless=[KEY])
    inventory.require_in_service(observed.state, observed.state.nodes)
    what, earlier = _what(observed, arguments), observed.state.unfinished.get(KEY)
    if earlier and not earlier.only_check_left and earlier.progress["what"] != what:
        raise unfinished.finish_first(
            observed, earlier, "a rotation of other keys has not finished."
        )
    # A node that missed a phase would be shut out by the next.
    nodes = {name: entry.node for name, entry in observed.state.nodes.items() if entry.node.roles}
    inventory.require_answers(observed, nodes, "rotate", arguments)
    if observed.has_quorum:
        for name in filter(observed.is_rebuilt, sorted(nodes)):
            command = orchestrate("removal", target=name, replacement=name)
            raise Refused(f"{name} was reinstalled.", "Let it replace itself first:", command)
    return what


def _what(observed: ObservedState, arguments: Arguments) -> list[str]:
    if not config.has_own_encryption(observed.state.settings):
        return sorted(arguments.get("what", keys.KEYS))
    if keys.ENCRYPTION_KEY in arguments.get("what", ()):
        raise Refused(
            "your own encryption-provider-config encrypts Secrets, and not Saltern's key.",
            "Change the keys in that file with updates, or leave encryption-key out of `what`.",
        )
    return sorted({*arguments.get("what", keys.KEYS)} - {keys.ENCRYPTION_KEY})


def _keyrings(observed: ObservedState, what: Sequence[str], rotation: str) -> list[Keyring]:
    """The keyring of the current phase, and of each later one."""
    keyring, phases = observed.record.keyring, keys.phases(what)
    if keyring.rotation != rotation:
        days = observed.pillar.options["certificates"]["authority_days"]
        new = Keyring.create(
            f"{observed.state.name}, {observed.now:%Y-%m-%d %H:%M}", observed.now, days
        )
        keyring = keys.trusting(keyring, what, new, rotation, observed.now)
        keyring = sealing.with_new_key(keyring) if keys.CAS in what else keyring
    elif keyring.phase == keys.DROP and keys.has_old(keyring, what):
        keyring = replace(keyring, phase=phases[-2])  # a restore has brought a key back since
    found = [keyring]
    for phase in phases[phases.index(keyring.phase) + 1 :]:
        found.append(keys.advanced(found[-1], what, phase))
    return found


def _warnings(
    observed: ObservedState,
    what: Sequence[str],
    last: Keyring,
    kubeconfigs: Sequence[tuple[str, str]],
) -> Iterator[str]:
    state, keyring = observed.state, observed.record.keyring
    if keys.CAS in what:
        logins = ", those that log in through Dex too" if dex_enabled(state.settings) else ""
        yield (
            f"Every kubeconfig that is not on a node stops working{logins}. Afterwards, "
            f"`{runner('kubeconfig')}` writes new ones."
        )
        trusted = keyring.trusted("kubernetes")
        ending = {ca.key_id for ca in trusted} - {last.authorities["kubernetes"].key_id}
        yield from (
            f"This kubeconfig stops working: {whom}." for ca, whom in kubeconfigs if ca in ending
        )
    if keys.SERVICE_ACCOUNT_KEY in what:
        yield "Every service-account token that is used outside the cluster stops working."
    if keys.ENCRYPTION_KEY not in what and config.has_own_encryption(state.settings):
        yield "The keys in your own encryption-provider-config stay as they are."
    if len(topology_of(state).etcd_members) < 3 or len(topology_of(state).api_servers) < 2:
        yield "With fewer than three etcd voters or two API servers, each restart pauses the API."


def _prepare(call: Invocation) -> Prepared:
    observed = call.observe()
    issued = history.kubeconfigs(call.master.store_of(call.pillar), observed.now)
    return Prepared(observed, lambda: plan(observed, call.arguments, issued))


def _validate(arguments: Arguments) -> None:
    if not arguments.get("what", True):
        advice = f"Name any of {listed(keys.KEYS)}, or leave it out for all."
        raise Refused("what is empty.", advice)


FLOW = Flow(
    name="rotate",
    phases=("trust", "sign", "reissue", "drop", "check"),
    prepare=_prepare,
    arguments={
        "what": values.set_of(values.choice(*keys.KEYS)),
        "confirm": values.optional(values.text),
        "evict_bare_pods": values.flag,
    },
    validate=_validate,
    runs_missed_hooks=True,
)
