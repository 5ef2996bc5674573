"""What is wrong with the hosts: their minions, their daemons and their settings."""

import shlex
from collections.abc import Iterator

from saltern import components, config
from saltern.common.commands import orchestrate
from saltern.common.wording import listed
from saltern.components import pod_host
from saltern.observe.state import ObservedState
from saltern.record import uncleaned
from saltern.reports.status.problem import ERROR, UNKNOWN, WARNING, Problem, fix, signs_of_life

_SHARED = {
    uncleaned.CAS: "certificates that etcd or the API accepts",
    uncleaned.SERVICE_ACCOUNT_KEY: "the service-account key",
    uncleaned.ENCRYPTION_KEY: "the encryption key",
}


def problems(observed: ObservedState) -> Iterator[Problem]:
    for name in sorted(observed.state.nodes):
        if name in observed.state.in_maintenance:
            yield Problem(WARNING, f"{name} is in maintenance. To end that:", fix(observed, name))
        elif name not in observed.hosts:
            yield _silent(observed, name)
        elif observed.is_rebuilt(name):
            lost = "its etcd data" if observed.is_ours(name) else "all that it was given"
            yield Problem(ERROR, f"{name} has lost {lost}.", fix(observed, name))
        else:
            yield from _components(observed, name)
            yield from _settings(observed, name)
    for name in sorted(filter(observed.is_ours, observed.state.removed)):
        what = f"{name} was removed, but is back with its credentials and data."
        yield Problem(ERROR, what, orchestrate("removal", target=name))
    yield from _shared_keys(observed)


def _shared_keys(observed: ObservedState) -> Iterator[Problem]:
    """A removed host that answers has either been reinstalled, or is reported as being back."""
    for name, kinds in uncleaned.still_valid(observed.record).items():
        if config.has_own_encryption(observed.state.settings):
            kinds = [kind for kind in kinds if kind != uncleaned.ENCRYPTION_KEY]
        if name in observed.hosts or not kinds:
            continue
        what = (
            f"{name} was removed without being cleaned, and still has "
            f"{listed(map(_SHARED.__getitem__, kinds))}. Bring it back and clean it with "
            f"`{orchestrate('removal', target=name)}`, or replace those keys:"
        )
        confirm = {"confirm": observed.state.name} if uncleaned.CAS in kinds else {}
        yield Problem(WARNING, what, orchestrate("rotate", what=kinds, **confirm))


def drifted(observed: ObservedState, node: str) -> list[str] | None:
    """The components whose files are not as recorded. None for a silent host."""
    if node not in observed.hosts:
        return None
    stamps = observed.hosts[node].stamps
    return [
        components.label(name)
        for name, assignment in observed.record.assigned(node).items()
        if not (stamp := stamps.get(name))
        or stamp["drifted"]
        or stamp["revision"] != assignment.revision
    ]


def _components(observed: ObservedState, node: str) -> Iterator[Problem]:
    stopped = {
        components.label(name): unit
        for name, assignment in observed.record.assigned(node).items()
        if (unit := assignment.spec.unit) and unit not in observed.hosts[node].running
    }
    if stopped:
        yield Problem(
            ERROR,
            f"Not running on {node}: {listed(stopped.values(), most=8)}.",
            fix(observed, node),
        )
    if changed := [label for label in drifted(observed, node) or () if label not in stopped]:
        what = f"Not as recorded on {node}: {listed(changed, most=8)}."
        yield Problem(WARNING, what, fix(observed, node))


def wrong_settings(observed: ObservedState, node: str) -> list[str] | None:
    """The names of the host's wrong settings. None for a silent host."""
    if node not in observed.hosts:
        return None
    host, assigned = observed.hosts[node], observed.record.assigned(node)
    wrong = host.wrong_sysctls(assigned[components.HOST]) if components.HOST in assigned else []
    if host.swap and (kubelet := assigned.get("kubelet")):
        settings = observed.state.all_settings[kubelet.settings_id]
        wrong += [] if pod_host.allows_swap(settings, observed.state.nodes[node].node) else ["swap"]
    if host.clock_skew > observed.pillar.options["preflight"]["max_clock_skew"]:
        wrong.append("clock")
    return wrong


def _settings(observed: ObservedState, node: str) -> Iterator[Problem]:
    minion = shlex.quote(node)
    for name in wrong_settings(observed, node) or ():
        if name == "swap":
            what = f"{node} has swap on, so its kubelet would not start again."
            yield Problem(WARNING, what, f"salt {minion} cmd.run 'swapoff -a'")
        elif name == "clock":
            what = f"{node}'s clock is {observed.hosts[node].clock_skew:.0f} s off the master's."
            yield Problem(WARNING, what, f"salt {minion} cmd.run timedatectl")
        else:
            what = f"{name} is off on {node}, and its Pods' traffic depends on it."
            yield Problem(ERROR, what, fix(observed, node))


def _silent(observed: ObservedState, node: str) -> Problem:
    is_alive, sign = signs_of_life(observed, node)
    cause = f"{node} does not answer: {observed.seen.silent[node]}"
    if is_alive is False:
        what = f"{cause}, and {sign}. Check its power and network first. If it is gone for good:"
        return Problem(ERROR, what, fix(observed, node))
    advice = "Its minion may be busy or stopped. Try again with a longer timeout:"
    return Problem(UNKNOWN, f"{cause}{sign and f', but {sign}'}. {advice}", fix(observed, node))
