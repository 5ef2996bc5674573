"""Plan the removal of one node or of several workers, or call one off."""

from saltern.checks import etcd as etcd_checks
from saltern.checks import fencing
from saltern.checks import record as record_checks
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.config import nodes, values
from saltern.engine.flow import Arguments, Flow, from_observation
from saltern.flows.removal import cancellation, node, workers
from saltern.observe.state import ObservedState
from saltern.plan.plan import Plan


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    fencing.powered_off(observed, (), "removal", arguments)
    if arguments.get("cancel"):
        return cancellation.plan(observed, arguments)
    if isinstance(arguments["target"], list):
        return workers.plan(observed, arguments)
    return node.plan(observed, arguments)


def _targets(key: str, value: object) -> str | list[str]:
    """A list with one node means the same removal as that node's name."""
    names = values.names(key, value)
    return names[0] if len(names) == 1 else names


def _roles(key: str, value: object) -> list[str]:
    return sorted(set(values.names(key, value, reader=nodes.role)))


def _validate(arguments: Arguments) -> None:
    if not arguments.get("target"):
        example = orchestrate("removal", target="NODE")
        raise Refused("removal needs a target.", "Name it on the command line:", example)
    if arguments.get("roles") == []:
        raise Refused("roles is empty.", "Name roles, or leave it out to remove the whole node.")
    if "roles" in arguments and isinstance(arguments["target"], list):
        raise Refused("roles can be taken off only one node at a time.")


FLOW = Flow(
    name="removal",
    phases=("join", "drain", "leave", "clean", "check"),
    prepare=from_observation(plan, addons=False),
    arguments={
        "target": _targets,
        "replacement": values.optional(values.text),
        "roles": _roles,
        "shrink": values.flag,
        "decommission": values.flag,
        "powered_off": values.names,
        "abandon_volumes": values.flag,
        "evict_bare_pods": values.flag,
        "cancel": values.flag,
    },
    validate=_validate,
)
