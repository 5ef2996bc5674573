"""keepalived, which keeps `api.virtual_ip` on a control-plane node whose haproxy is healthy.

Its advertisements are multicast, so no node's file names another node.
"""

import ipaddress

from saltern.common import paths
from saltern.common.model import CONTROL_PLANE, Settings
from saltern.components import cis, render, repointing
from saltern.components.descriptor import Component, Stage
from saltern.components.spec import File, RenderContext, Spec

NAME = "keepalived"
# Not the package's unit, which the site may use for addresses of its own.
UNIT = "saltern-keepalived"


def _router_id(settings: Settings) -> int:
    """Two addresses on a network seldom end in the same byte, and in a /24 never do."""
    api = settings["api"]
    return int(api["virtual_router_id"] or _last_byte(api["virtual_ip"]) or 255)


def _last_byte(address: str) -> int:
    return ipaddress.ip_address(address).packed[-1]


def _keepalived(context: RenderContext) -> Spec:
    address, config = context.settings["api"]["virtual_ip"], f"{paths.directory(NAME)}/vrrp.conf"
    text = render.template(
        "keepalived/files/vrrp.conf.j2",
        address=ipaddress.ip_interface(address),
        interface=context.machine.interface_for(address),
        router_id=_router_id(context.settings),
        # Far apart for neighbours, so that two backups do not take over in the same moment.
        priority=100 + _last_byte(context.node.address) * 37 % 151,
        health=paths.HAPROXY_HEALTH,
    )
    flags = [f"--use-file={config}", f"--pid=/run/{UNIT}/pid", f"--vrrp_pid=/run/{UNIT}/vrrp.pid"]
    unit = render.service(
        UNIT,
        ["/usr/sbin/keepalived", "--dont-fork", "--vrrp", *flags],
        "keepalived/files/keepalived.service.j2",
        cis.file_mode(context.settings),
    )
    return Spec(
        files={config: File(text), **unit},
        inputs={"address": address},
        shown={"address": address, "router ID": str(_router_id(context.settings))},
    )


KEEPALIVED = Component(
    name=NAME,
    label="keepalived",
    roles=[CONTROL_PLANE],
    stage=Stage.ACCESS,
    render=_keepalived,
    enabled=lambda settings: bool(settings["api"]["virtual_ip"]),
    follows="haproxy",
    unit=UNIT,
    repoint=repointing.copying(r"\n +interface .*"),  # a reinstalled host may name it otherwise
)
