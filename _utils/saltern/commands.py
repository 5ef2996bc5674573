"""What messages tell an operator to do next."""

import json
import shlex
from contextvars import ContextVar

# Of the running flow. Without it, a command could reach another cluster than the one at hand.
PILLARENV: ContextVar[str | None] = ContextVar("pillarenv", default=None)

NO_QUORUM = (
    "Bring enough members back, or restore etcd: see 'etcd has lost quorum' in docs/recovery.md."
)


def orchestrate(flow: str, **arguments: object) -> str:
    words = ["salt-run", "state.orchestrate", f"saltern.orch.{flow}"]
    if arguments:
        words.append(f"pillar={shlex.quote(json.dumps(arguments))}")
    if pillarenv := PILLARENV.get():
        words.append(f"pillarenv={shlex.quote(pillarenv)}")
    return " ".join(words)
