"""A flow's SLS file lists its phases, each with the SLS that carries out each of its actions."""

from collections.abc import Iterable, Mapping, Sequence

import yaml

from saltern import tree
from saltern.errors import InvalidInput
from saltern.plan.actions import RunHook

# Each is its title, with its actions. A hook has the word `hook`: the pillar names its SLS files.
Phases = Sequence[Mapping[str, Mapping[str, str]]]


def shipped(flow: str) -> Phases:
    path = tree.root() / "salt" / "saltern" / "orch" / f"{flow}.sls"
    [state] = yaml.safe_load(path.read_bytes()).values()
    phases: Phases = next(each["phases"] for each in state["saltern_flow.run"] if "phases" in each)
    return phases


def default_table(flows: Iterable[str]) -> dict[str, str]:
    return sls_table([phase for flow in flows for phase in shipped(flow)])


def sls_table(phases: Phases) -> dict[str, str]:
    table: dict[str, str] = {}
    for actions in (actions for phase in phases for actions in phase.values()):
        for action, sls in actions.items():
            if sls != RunHook.key and table.setdefault(action, sls) != sls:
                raise InvalidInput(f"The phases give {action} both {table[action]} and {sls}.")
    return table
