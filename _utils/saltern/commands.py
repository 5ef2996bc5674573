"""What messages tell an operator to do next."""

import json
import shlex
from contextvars import ContextVar

# Of the running flow. Without it, a command could reach another cluster than the one at hand.
PILLARENV: ContextVar[str | None] = ContextVar("pillarenv", default=None)

NO_QUORUM = "Bring enough members back, or restore etcd from a snapshot:"


def orchestrate(flow: str, **arguments: object) -> str:
    pillar = {"pillar": json.dumps(arguments)} if arguments else {}
    return _salt_run(["state.orchestrate", f"saltern.orch.{flow}"], pillar)


def runner(name: str, **arguments: str) -> str:
    return _salt_run([f"saltern.{name}"], arguments)


def _salt_run(call: list[str], arguments: dict[str, str]) -> str:
    words = ["salt-run", *call, *(f"{key}={shlex.quote(it)}" for key, it in arguments.items())]
    if pillarenv := PILLARENV.get():
        words.append(f"pillarenv={shlex.quote(pillarenv)}")
    return " ".join(words)
