"""Add-ons: manifests that admin nodes hold and apply, and flannel's way into etcd."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from saltern.common import addon_manifest, paths
from saltern.common.model import ADMIN, KUBELET_ROLES, Settings, flannel_uses_etcd
from saltern.common.pki import Identity
from saltern.components import addon_values, downloads, etcd, proxy, render, repointing
from saltern.components.descriptor import Component, Gate, Stage
from saltern.components.flannel import TUNNELS
from saltern.components.spec import Download, File, RenderContext, Spec, secret_file

_PREFIX = "addon_"
_FLANNEL_MTU = r'MTU\\": \d+'
_FLANNEL_WIRING = rf'--etcd-endpoints=[^"]*|{_FLANNEL_MTU}'


def _manifest(addon: str, context: RenderContext) -> Spec:
    everything = addon_values.values(
        context.cluster, etcd_endpoints=etcd.endpoints(context), mtu=context.topology.mtu
    )
    values = everything[addon]
    text = render.template(f"addons/files/{addon}.yaml.j2", values=values)
    return Spec(
        files={paths.manifest(_PREFIX + addon): File(text)},
        inputs={"manifest": paths.manifest(_PREFIX + addon)},
        shown=_described(addon, context),
    )


def _site(context: RenderContext) -> Spec:
    """The site's own manifests and charts, which may hold secrets."""
    files, shown, directory = {}, {}, paths.directory(SITE.name)
    for name, addon in context.settings["addons"].items():
        if "chart" in addon:
            files[f"{directory}/{name}.json"] = secret_file(_chart(name, addon, context))
            chart = " ".join(filter(None, (addon["chart"], addon["version"])))
            shown[name] = f"{chart} in namespace {addon['namespace']}"
        else:
            files[f"{directory}/{name}.yaml"] = secret_file(text := addon["manifest"])
            shown[name] = ", ".join(item.title for item in addon_manifest.references(text))
    inputs = {"manifests": list(files)} if files else {}
    return Spec(files=files, downloads=programs(context), inputs=inputs, shown=shown)


def programs(context: RenderContext) -> tuple[Download, ...]:
    has_charts = any("chart" in addon for addon in context.settings["addons"].values())
    return (downloads.helm(context),) if has_charts else ()


def _chart(name: str, addon: Settings, context: RenderContext) -> str:
    """All that helm needs. It is the same for every admin node."""
    access: dict[str, object] = {}
    if not addon["archive"]:
        host = urlsplit(addon["chart"]).netloc.lower()
        registry = context.settings["registries"].get(host, {})
        access = {"ca": registry.get("ca"), "proxy": proxy.for_addons(context)}
        if registry.get("username"):
            access["logins"] = {host: f"{registry['username']}:{registry['password']}"}
    [helm] = downloads.helm(context).programs
    return render.document({**addon, **access, "name": name, "helm": helm})


def _flannel_credentials(context: RenderContext) -> Spec:
    return Spec(
        downloads=(downloads.kubernetes(context, "kubectl"),),
        inputs={"node_name": context.node.node_name},
        files={paths.certificate("flannel", "ca"): context.ca("etcd")},
        identities={"client": Identity("etcd", "flannel")},
    )


def _described(addon: str, context: RenderContext) -> dict[str, str]:
    settings = context.settings
    if addon == "access":
        return {f"group {name}": ", ".join(to) for name, to in settings["dex"]["groups"].items()}
    # Lists are left out: Dex's hold secrets.
    shown = {
        key: str(value)
        for key, value in settings[addon].items()
        if isinstance(value, str | int | float)
    }
    if addon == "coredns":
        servers = {"upstreams": settings[addon]["upstreams"], **settings[addon]["zones"]}
        shown |= {name: ", ".join(own) for name, own in servers.items() if own}
    return shown | ({"registry": settings["registry"]} if settings["registry"] else {})


def _rewire_flannel(recorded: Spec, rendered: Spec) -> Spec:
    """A new MTU also changes the digest, so that flannel's Pods are replaced."""
    path = paths.manifest(FLANNEL.name)
    old, new = (re.findall(_FLANNEL_MTU, spec.files[path].text) for spec in (recorded, rendered))
    pattern = _FLANNEL_WIRING if old == new else f"{_FLANNEL_WIRING}|config-digest: .*"
    return repointing.copying(pattern)(recorded, rendered)


def pod_mtu(flannel: Spec) -> int | None:
    """What that manifest gives new Pods. None if they get the MTU of the host's interface."""
    text = flannel.files[paths.manifest(FLANNEL.name)].text
    for backend, (overhead, _) in TUNNELS.items():
        if f'\\"Type\\": \\"{backend}' in text and (found := re.search(_FLANNEL_MTU, text)):
            return int(found[0].split()[-1]) - overhead
    return None


def _addon(
    name: str, label: str, repoint: Callable[[Spec, Spec], Spec] = Component.repoint
) -> Component:
    """One that is turned off has an empty manifest, which deletes its objects."""
    return Component(
        name=_PREFIX + name,
        label=label,
        roles=[ADMIN],
        stage=Stage.ADDONS,
        render=partial(_manifest, name),
        repoint=repoint,
    )


FLANNEL_CREDENTIALS = Component(
    name="flannel",
    label="flannel",
    roles=KUBELET_ROLES,
    stage=Stage.PODS,
    render=_flannel_credentials,
    enabled=flannel_uses_etcd,
    gate=Gate.PODS,
)
ROLE_BINDINGS = _addon("access", "role bindings")
FLANNEL = _addon("flannel", "flannel", _rewire_flannel)
COREDNS = _addon("coredns", "CoreDNS")
DEX = _addon("dex", "Dex", repointing.copying(r"externalTrafficPolicy: \w+"))
SITE = replace(_addon("site", "the site's add-ons"), render=_site, optional=True)
