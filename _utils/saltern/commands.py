"""The commands that messages tell an operator to run next."""

import json
import shlex


def orchestrate(flow: str, **arguments: object) -> str:
    command = f"salt-run state.orchestrate saltern.orch.{flow}"
    return f"{command} pillar={shlex.quote(json.dumps(arguments))}" if arguments else command
