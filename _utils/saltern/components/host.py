"""What a host needs before any daemon starts. Applying it restarts nothing."""

import functools
from collections.abc import Iterable
from typing import Any

import yaml

from saltern import paths, tree
from saltern.components import render
from saltern.components.spec import File, RenderContext, Spec


@functools.cache
def platforms() -> dict[str, Any]:
    return dict(yaml.safe_load((tree.root() / "salt" / "saltern" / "platforms.yaml").read_text()))


def host(context: RenderContext, others: Iterable[Spec]) -> Spec:
    platform = platforms()["systems"][context.machine.os]
    packages = list(platform["packages"]["proxy"])
    owner = {"format": 1, "cluster": context.cluster.name, "id": context.cluster_id}
    files = {
        paths.OWNER: File(render.document(owner)),
        platform["needrestart"]: File(render.template("host/files/needrestart.conf")),
    }
    sysctls = {}
    if context.node.runs_kubelet:
        packages += platform["packages"]["runtime"]
        files["/etc/modules-load.d/saltern.conf"] = File("br_netfilter\noverlay\n")
        sysctls = {"net.bridge.bridge-nf-call-iptables": 1, "net.ipv4.ip_forward": 1}
        if ":" in context.node.address:
            sysctls |= {"net.bridge.bridge-nf-call-ip6tables": 1, "net.ipv6.conf.all.forwarding": 1}
    downloads = sorted({item for spec in others for item in spec.downloads}, key=lambda d: d.path)
    return Spec(
        files=files,
        downloads=tuple(downloads),
        inputs={
            "held_packages": packages,
            "tools": platform["packages"]["tools"] if context.node.runs_kubelet else [],
            "sysctls": sysctls,
        },
    )
