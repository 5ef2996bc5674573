"""Plan the removal of one node or of several workers, or call one off."""

from collections.abc import Mapping
from typing import Any

from saltern.checks import etcd as etcd_checks
from saltern.checks import fencing
from saltern.checks import record as record_checks
from saltern.flows.removal import cancellation, node, workers
from saltern.observe.state import ObservedState
from saltern.plan.plan import Plan


def plan(observed: ObservedState, arguments: Mapping[str, Any]) -> Plan:
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    fencing.powered_off(observed, (), "removal", arguments)
    if arguments.get("cancel"):
        return cancellation.plan(observed, arguments)
    if isinstance(arguments["target"], list):
        return workers.plan(observed, arguments)
    return node.plan(observed, arguments)
