"""Move `api.virtual_ip` off a node before that node stops."""

from saltern.components import keepalived
from saltern.plan import actions
from saltern.plan.desired import DesiredState
from saltern.plan.steps import Step


def release(desired: DesiredState, node: str) -> list[Step]:
    """The step that moves the address, if the node has keepalived and another is up."""
    observed = desired.observed
    others = [
        server.name
        for server in desired.topology.api_servers
        if server.name != node and server.name in observed.hosts
    ]
    if not (others and _has_keepalived(desired, node)):
        return []
    action = actions.ReleaseVirtualIp(desired.state.settings["api"]["port"])
    title = f"have {node} give up the virtual address"
    return [Step(title, {node: [action]}, observed.timeout("service"))]


def _has_keepalived(desired: DesiredState, node: str) -> bool:
    observed = desired.observed
    if node in desired.new_settings:
        return keepalived.NAME in desired.component_names(node)
    is_running = node in observed.hosts and keepalived.UNIT in observed.hosts[node].running
    return is_running and keepalived.NAME in observed.record.assigned(node)
