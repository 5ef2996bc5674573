"""What a host needs before any daemon starts. Applying it restarts nothing."""

import functools
from dataclasses import replace
from typing import Any

import yaml

from saltern import paths, tree
from saltern.components import render
from saltern.components.descriptor import Component, Stage
from saltern.components.spec import File, RenderContext, Spec
from saltern.model import ROLES

_IPV4_SYSCTLS = {"net.bridge.bridge-nf-call-iptables": 1, "net.ipv4.ip_forward": 1}
# All that the Pod network may rely on.
SYSCTLS = {
    **_IPV4_SYSCTLS,
    "net.bridge.bridge-nf-call-ip6tables": 1,
    "net.ipv6.conf.all.forwarding": 1,
}


@functools.cache
def platforms() -> dict[str, Any]:
    return dict(yaml.safe_load((tree.root() / "salt" / "saltern" / "platforms.yaml").read_text()))


def _host(context: RenderContext) -> Spec:
    """Without its downloads, which are those of the node's other components."""
    platform = platforms()["systems"][context.machine.os]
    packages = list(platform["packages"]["proxy"])
    owner = {
        "format": paths.OWNER_FORMAT,
        "cluster": context.cluster.name,
        "id": context.cluster_id,
    }
    files = {
        paths.OWNER: File(render.document(owner)),
        platform["needrestart"]: File(render.template("host/files/needrestart.conf")),
    }
    sysctls = {}
    if context.node.runs_kubelet:
        packages += platform["packages"]["runtime"]
        files["/etc/modules-load.d/saltern.conf"] = File("br_netfilter\noverlay\n")
        sysctls = SYSCTLS if ":" in context.node.address else _IPV4_SYSCTLS
    return Spec(
        files=files,
        inputs={
            "held_packages": packages,
            "tools": platform["packages"]["tools"] if context.node.runs_kubelet else [],
            "sysctls": sysctls,
        },
    )


def _rewire(recorded: Spec, rendered: Spec) -> Spec:
    """A node that needs other programs has new roles. The mirror is always today's."""
    had, needs = ([item.path for item in spec.downloads] for spec in (recorded, rendered))
    return replace(recorded, downloads=rendered.downloads) if had == needs else rendered


HOST = Component(
    name="host",
    label="host",
    roles=ROLES,
    stage=Stage.HOST,
    sls="saltern.host.installed",
    render=_host,
    rewire=_rewire,
)
