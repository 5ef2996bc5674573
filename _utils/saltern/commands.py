"""What messages tell an operator to do next."""

import json
import shlex
from collections.abc import Collection, Iterable
from contextvars import ContextVar

from saltern.errors import Refused
from saltern.wording import listed

# Of the running flow. Without it, a command could reach another cluster than the one at hand.
PILLARENV: ContextVar[str | None] = ContextVar("pillarenv", default=None)


def orchestrate(flow: str, **arguments: object) -> str:
    pillar = {"pillar": json.dumps(arguments)} if arguments else {}
    return _salt_run(["state.orchestrate", f"saltern.orch.{flow}"], pillar)


def runner(name: str, **arguments: str) -> str:
    return _salt_run([f"saltern.{name}"], arguments)


def no_quorum(reason: str, silent: Collection[str], holders: Iterable[Collection[str]]) -> Refused:
    """The refusal that leads to a restore. `silent` are the members and API servers to fence.

    `holders` are the nodes of each role that a restore cannot do without.
    """
    for names in holders:
        if names and set(names) <= set(silent):
            which = listed(names) if len(names) == 1 else f"one of {listed(names)}"
            return Refused(
                reason,
                f"Bring enough members back. Or reinstall {which} under the same name and address, "
                "and then restore etcd from a snapshot.",
            )
    if not silent:
        advice = "Bring enough members back, or restore etcd from a snapshot:"
        return Refused(reason, advice, orchestrate("restore", snapshot="latest"))
    return Refused(
        reason,
        f"Bring enough members back. Or make sure that the power is off on {listed(silent)}, "
        "and restore etcd from a snapshot:",
        orchestrate("restore", snapshot="latest", powered_off=sorted(silent)),
    )


def _salt_run(call: list[str], arguments: dict[str, str]) -> str:
    words = [
        "salt-run",
        *call,
        *(f"{key}={shlex.quote(value)}" for key, value in arguments.items()),
    ]
    if pillarenv := PILLARENV.get():
        words.append(f"pillarenv={shlex.quote(pillarenv)}")
    return " ".join(words)
