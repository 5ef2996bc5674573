"""Add-ons: manifests that the admin node holds and applies, and flannel's way into etcd."""

from saltern import paths
from saltern.components import addon_values, downloads, etcd, render
from saltern.components.spec import File, RenderContext, Spec
from saltern.pki import Identity

PREFIX = "addon_"
# The Pod network comes before anything that needs it.
ADDONS = ("access", "flannel", "coredns", "dex")


def manifest_path(addon: str) -> str:
    return f"{paths.folder(PREFIX + addon)}/manifest.yaml"


def manifest(addon: str, context: RenderContext) -> Spec:
    everything = addon_values.values(
        context.cluster, etcd_endpoints=etcd.endpoints(context), mtu=context.topology.mtu
    )
    values = everything[addon]
    text = render.template(f"addons/files/{addon}.yaml.j2", values=values)
    return Spec(
        files={manifest_path(addon): File(text)},
        inputs={"manifest": manifest_path(addon)},
        shown=_described(addon, context),
    )


def flannel_credentials(context: RenderContext) -> Spec:
    kubectl = downloads.kubernetes(context, "kubectl")
    return Spec(
        downloads=(kubectl,),
        inputs={"kubectl": kubectl.path, "node_name": context.node.node_name},
        files={paths.certificate("flannel", "ca"): context.authority("etcd")},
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
    return shown | ({"registry": settings["registry"]} if settings["registry"] else {})
