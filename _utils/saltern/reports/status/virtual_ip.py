"""Who holds `api.virtual_ip`."""

import shlex
from collections.abc import Iterator

from saltern.common.model import CONTROL_PLANE
from saltern.common.wording import listed
from saltern.components import keepalived
from saltern.observe.state import ObservedState
from saltern.reports.status.problem import ERROR, Problem


def holders(observed: ObservedState) -> list[str]:
    address = observed.state.settings["api"]["virtual_ip"]
    return sorted(name for name, host in observed.hosts.items() if address in host.addresses)


def problems(observed: ObservedState) -> Iterator[Problem]:
    address = observed.state.settings["api"]["virtual_ip"]
    servers = observed.state.holders(CONTROL_PLANE)
    found = holders(observed)
    if len(found) > 1:
        what = f"{listed(found)} each hold {address}: VRRP does not pass between them."
    elif address and not found and set(servers) <= observed.hosts.keys():
        what = f"No node holds the virtual address {address}."
    else:
        return
    journal = f"journalctl -n 30 -u {keepalived.UNIT}"
    yield Problem(ERROR, what, f"salt {shlex.quote([*found, *servers][0])} cmd.run '{journal}'")
