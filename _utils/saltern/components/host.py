"""What a host needs before any daemon starts. Applying it restarts nothing."""

import functools
from dataclasses import replace
from typing import Any

import yaml

from saltern.common import paths, tree
from saltern.common.model import ROLES, family
from saltern.common.sysctls import IPV4_SYSCTLS, SYSCTLS, accept_ra
from saltern.components import keepalived, proxy, render
from saltern.components.descriptor import Component, Stage
from saltern.components.spec import File, RenderContext, Spec, secret_file

_PROXY = f"{paths.directory('host')}/proxy.json"


@functools.cache
def platforms() -> dict[str, Any]:
    return dict(yaml.safe_load((tree.root() / "salt" / "saltern" / "platforms.yaml").read_text()))


def _host(context: RenderContext) -> Spec:
    """The host's spec. Its downloads are added from the node's other components."""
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
    if not context.settings["containerd"]["managed"]:
        files[paths.UNMANAGED_RUNTIME] = File("containerd and its packages are not Saltern's.\n")
    sysctls, tools = {}, []
    if keepalived.KEEPALIVED.runs_on(context.node, context.settings):
        tools += platform["packages"]["virtual_ip"]
    if context.node.runs_kubelet:
        tools += platform["packages"]["tools"]
        if context.settings["containerd"]["managed"]:
            packages += platform["packages"]["runtime"]
        files["/etc/modules-load.d/saltern.conf"] = File("br_netfilter\noverlay\n")
        sysctls = _sysctls(context)
    inputs = {
        "held_packages": packages,
        "tools": tools,
        "sysctls": sysctls,
    }
    if variables := proxy.variables(context):
        files[_PROXY] = secret_file(render.document(variables))
        inputs["proxy"] = _PROXY
    return Spec(files=files, inputs=inputs, shown=proxy.shown(context.settings))


def _sysctls(context: RenderContext) -> dict[str, int]:
    if 6 not in map(family, context.addresses):
        return IPV4_SYSCTLS
    # These come first: otherwise, turning forwarding on deletes an advertised default route.
    return {**dict.fromkeys(map(accept_ra, context.machine.ra_interfaces), 2), **SYSCTLS}


def _repoint(recorded: Spec, rendered: Spec) -> Spec:
    """Take the current mirror, even where the rest of the spec stays."""
    is_same = _needs(recorded) == _needs(rendered)
    return replace(recorded, downloads=rendered.downloads) if is_same else rendered


def _needs(spec: Spec) -> list[str]:
    """New roles bring other programs, and a reinstalled host may have other interfaces."""
    interfaces = (name for name in spec.inputs["sysctls"] if name.endswith(".accept_ra"))
    return [*(download.path for download in spec.downloads), *interfaces]


HOST = Component(
    name="host",
    label="host",
    roles=ROLES,
    stage=Stage.HOST,
    render=_host,
    repoint=_repoint,
)
