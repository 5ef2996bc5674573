"""What messages tell an operator to do next."""

import re
import shlex
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass

from saltern.common.errors import Refused
from saltern.common.model import SURVIVOR
from saltern.common.quoting import to_json
from saltern.common.wording import listed

_PLAIN = re.compile(r"[A-Za-z/][\w./-]*", re.ASCII)
_YAML_WORDS = ("true", "false", "yes", "no", "on", "off", "null", "none")
RUNNERS = {"removal": "remove"}  # every other flow's runner has the flow's name
ON_A_TARGET = ("removal", "heal", "maintenance")  # their runners take it without `target=`


@dataclass(frozen=True)
class Route:
    """How Saltern was called. A command that it prints reaches the same cluster, the same way."""

    pillarenv: str | None = None
    saltenv: str = "base"
    is_runner: bool = False  # eauth may grant this caller the runners alone
    flow: str | None = None
    sls: str | None = None  # the file that was called for that flow, which may be the site's


ROUTE: ContextVar[Route] = ContextVar("route", default=Route())  # noqa: B039 (it is frozen)


def orchestrate(flow: str, **arguments: object) -> str:
    """The command that runs a flow."""
    if not (route := ROUTE.get()).is_runner:
        is_rerun = flow == route.flow and "cancel" not in arguments
        sls = route.sls if is_rerun and route.sls else f"saltern.orch.{flow}"
        pillar = {"pillar": to_json(arguments)} if arguments else {}
        return _salt_run(["state.orchestrate", shlex.quote(sls)], pillar)
    words = {key: _word(value) for key, value in arguments.items()}
    target = [shlex.quote(words.pop("target"))] if flow in ON_A_TARGET and "target" in words else []
    return _salt_run([f"saltern.{RUNNERS.get(flow, flow)}", *target], words)


def runner(name: str, **arguments: str) -> str:
    return _salt_run([f"saltern.{name}"], {key: _word(word) for key, word in arguments.items()})


def ca_rotation(cluster: str) -> str:
    return orchestrate("rotate", what="cas", confirm=cluster)


def revocation(cluster: str, uncleaned: Collection[str]) -> str:
    return (
        f"The credentials on {listed(uncleaned)} are still valid. Unless you know that nobody "
        f"can read them, replace the cluster's keys: {orchestrate('rotate', confirm=cluster)}"
    )


def no_quorum(
    reason: str, silent: Collection[str], holders: Iterable[Collection[str]], *, has_data: bool
) -> Refused:
    """The refusal that leads to a restore. `silent` are the members and API servers to fence.

    `holders` are the nodes of each role that a restore cannot do without. `has_data` says whether
    a member that answers still has its own.
    """
    for names in holders:
        if names and set(names) <= set(silent):
            which = listed(names) if len(names) == 1 else f"one of {listed(names)}"
            return Refused(
                reason,
                f"Bring enough members back. Or reinstall {which} under the same name and address, "
                "and then restore etcd from a snapshot.",
            )
    source = "the newest data that a member still has" if has_data else "a snapshot"
    fence = f" make sure that the power is off on {listed(silent)}, and" if silent else ""
    arguments = {"powered_off": sorted(silent)} if silent else {}
    return Refused(
        reason,
        f"Bring enough members back. Or{fence} restore etcd from {source}:",
        orchestrate("restore", snapshot=SURVIVOR if has_data else "latest", **arguments),
    )


def _salt_run(call: list[str], arguments: dict[str, str]) -> str:
    words = [
        "salt-run",
        *call,
        *(f"{key}={shlex.quote(value)}" for key, value in arguments.items()),
    ]
    route = ROUTE.get()
    if route.pillarenv:
        words.append(f"pillarenv={shlex.quote(route.pillarenv)}")
    if route.saltenv != "base":
        words.append(f"saltenv={shlex.quote(route.saltenv)}")
    return " ".join(words)


def _word(value: object) -> str:
    """Quote a name such as `no` or `007`, because `salt-run` reads it as YAML."""
    names = value if isinstance(value, list) else [value]
    is_plain = all(isinstance(name, str) and _PLAIN.fullmatch(name) for name in names)
    text = ",".join(map(str, names))
    if is_plain and text.lower() not in _YAML_WORDS:
        return text
    return to_json(value).replace("#", r"\u0023")  # with a `#` in it, the quotes would stay
