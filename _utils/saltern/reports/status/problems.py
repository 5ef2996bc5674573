"""What is wrong with a cluster, the gravest first, each with the command that fixes it."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from saltern import components
from saltern.checks import clocks, inventory, pending, unfinished
from saltern.checks import record as record_checks
from saltern.common import pki, versions
from saltern.common.commands import ca_rotation, orchestrate, runner
from saltern.common.wording import duration, listed
from saltern.observe.master import Master
from saltern.observe.state import ObservedState
from saltern.reports.status import etcd, hosts, kubernetes, stuck_pods, virtual_ip
from saltern.reports.status.certificates import Expiry, not_yet_valid
from saltern.reports.status.problem import ERROR, SEVERITIES, WARNING, Problem

_CA_NOTICE = timedelta(days=365)


def find(
    observed: ObservedState,
    expiry: Expiry,
    templates: Sequence[str],
    master: Master,
    *,
    snapshot_age: timedelta | None,
    flow_runs: bool,
) -> list[Problem]:
    found = [
        *_not_yet_valid(observed),
        *_certificates(observed, expiry),
        *etcd.problems(observed, flow_runs),
        *([] if flow_runs else _record(observed)),
        *stuck_pods.problems(observed, master.fleet),
        *hosts.problems(observed),
        *virtual_ip.problems(observed),
        *kubernetes.problems(observed),
        *_recovery_key(observed, master.records),
        *([] if flow_runs else _copies(observed)),
        *_canary(observed),
        *_pending(observed, templates),
        *_snapshot(observed, snapshot_age),
    ]
    return sorted(found, key=lambda problem: SEVERITIES.index(problem.severity))


def _recovery_key(observed: ObservedState, records: Path) -> Iterator[Problem]:
    if (keyring := observed.record.keyring).unexported_keys:
        yield Problem(ERROR, *record_checks.unexported(observed.state.name, keyring, records))


def _copies(observed: ObservedState) -> Iterator[Problem]:
    """Warn of nodes that lack a current copy. Exporting the key makes the first one."""
    record = observed.record

    def is_current(node: str) -> bool:
        label, key = observed.hosts[node].record, record.keyring.recovery_keys[0]
        return label is not None and label.is_current(record.serial, key)

    intact = filter(observed.is_intact, record.state.keepers if record.serial else ())
    if behind := [node for node in intact if not is_current(node)]:
        what = f"No current copy of the record on {listed(behind)}. The next flow sends one."
        yield Problem(WARNING, what, orchestrate("restore", record_only=True))


def _snapshot(observed: ObservedState, age: timedelta | None) -> Iterator[Problem]:
    if age is None:
        yield Problem(WARNING, "This master has no snapshot.", runner("snapshot"))
    elif age > timedelta(days=observed.pillar.options["snapshots"]["warn_days"]):
        yield Problem(WARNING, f"The last snapshot is {duration(age)} old.", runner("snapshot"))


def _not_yet_valid(observed: ObservedState) -> Iterator[Problem]:
    if not (early := not_yet_valid(observed.record, observed.now)):
        return
    first = early[0]
    what = (
        f"The certificate of {first.holder} is not yet valid: it begins in "
        f"{duration(first.valid_from - observed.now)}."
    )
    if clocks.is_master_off(observed.pillar, observed.hosts):
        yield Problem(ERROR, f"{what} The master's clock differs from the nodes'.", "timedatectl")
    elif first.renewable:
        yield Problem(ERROR, what, orchestrate("renew"))
    else:
        yield Problem(ERROR, what, ca_rotation(observed.state.name))


def _certificates(observed: ObservedState, expiry: Expiry) -> Iterator[Problem]:
    left = expiry.time - observed.now
    if left > timedelta(days=observed.pillar.options["certificates"]["renew_days"]):
        yield from _cas(observed)
        return
    when = (
        f"expires in {duration(left)}" if left > timedelta() else f"expired {duration(-left)} ago"
    )
    what = f"The certificate of {expiry.holder} {when}."
    if expiry.renewable:
        yield Problem(ERROR, what, orchestrate("update"))
    else:
        yield Problem(ERROR, what, ca_rotation(observed.state.name))


def _cas(observed: ObservedState) -> Iterator[Problem]:
    """A rotation drains every node and ends every kubeconfig, so it takes some planning."""
    certificates = (ca.certificate for ca in observed.record.keyring.authorities.values())
    first = min(certificates, key=pki.expiry)
    left = pki.expiry(first) - observed.now
    if left < min(_CA_NOTICE, pki.lifetime(first) / 2):
        yield Problem(
            WARNING, f"The CAs expire in {duration(left)}.", ca_rotation(observed.state.name)
        )


def _record(observed: ObservedState) -> Iterator[Problem]:
    if observed.staleness:
        what = f"{observed.staleness} The next flow brings it up to date."
        yield Problem(WARNING, what, orchestrate("restore", record_only=True))
    for key, flow in sorted(observed.state.unfinished.items()):
        lacks = "passed its final check" if flow.only_check_left else "finished"
        cancel = unfinished.cancel_command(observed, flow)
        choice = cancel and f" Cancel it with `{cancel}`, or finish it:"
        yield Problem(ERROR, f"The {key} has not {lacks}.{choice}", flow.command)


def _canary(observed: ObservedState) -> Iterator[Problem]:
    running = observed.record.versions("apiserver")
    old = min(running.values(), key=versions.release, default="")
    ahead = {
        node: own for node, own in running.items() if versions.minor(own) > versions.minor(old)
    }
    if ahead and not observed.state.is_unfinished("update"):
        what = (
            f"The API server on {listed(ahead)} is a canary for {max(ahead.values())}, and the "
            f"others run {old}. An update finishes that, or undoes it if the pillar has {old}."
        )
        yield Problem(WARNING, what, orchestrate("update"))


def _pending(observed: ObservedState, templates: Sequence[str]) -> Iterator[Problem]:
    for refusal in inventory.contradictions(observed, observed.state):
        what = f"No flow can apply the pillar: {refusal.reason} {refusal.advice}"
        yield Problem(WARNING, what, refusal.command or orchestrate("update"))
    roles = pending.role_keys(observed)
    for flow, keys in (("update", pending.settings(observed)), ("bootstrap", roles)):
        if keys:
            what = f"Pending in the pillar: {listed(keys, most=6)}."
            yield Problem(WARNING, what, orchestrate(flow))
    if templates:
        labels = listed({*map(components.label, templates)}, most=6)
        yield Problem(
            WARNING, f"This release has new templates for {labels}.", orchestrate("update")
        )
