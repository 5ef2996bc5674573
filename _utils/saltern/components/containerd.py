"""containerd: the distribution's or a pinned one, with its registries and its proxy."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from saltern.common import images, overlay, paths
from saltern.common.flags import Section
from saltern.common.model import KUBELET_ROLES
from saltern.components import daemon, downloads, proxy, registries, render, toml
from saltern.components.descriptor import Component, Gate, Stage
from saltern.components.spec import Download, File, RenderContext, Spec, secret_file

NAME = "containerd"
_CRI = "io.containerd.grpc.v1.cri"
_RUNC = "io.containerd.runc.v2"
_DROP_IN = f"{paths.unit(NAME)}.d/saltern.conf"
_PROXY = f"{paths.directory(NAME)}/proxy.env"


def _containerd(context: RenderContext) -> Spec:
    settings, section = context.settings, context.section(NAME)
    plugins = downloads.cni_plugins(context)
    pinned = downloads.runtime(context, section) if section["version"] else ()
    pause = images.to_pull(settings, settings["kubernetes"]["pause_image"])
    logins = registries.logins(settings)
    text = toml.document(_configuration(section, pause, logins))
    files = {
        paths.CONTAINERD_CONFIG: secret_file(text) if logins else File(text),
        **registries.files(settings),
        **daemon.user_files(NAME, section),
        **_unit_files(context, pinned),
    }
    return Spec(
        files=files,
        version=section["version"],
        downloads=(plugins, *pinned),
        inputs={"plugins": plugins.path, **({"programs": _directories(pinned)} if pinned else {})},
        shown={
            "pause image": pause,
            "CNI plugins": settings["cni"]["version"],
            **({"runc": section["runc_version"]} if pinned else {}),
            **render.shown_config(section["config"]),
            **registries.shown(settings),
            **proxy.shown(settings),
        },
    )


def _configuration(section: Section, pause: str, logins: Mapping[str, Any]) -> dict[str, Any]:
    cri = {
        "sandbox_image": pause,
        "cni": {"bin_dir": paths.CNI_BINARIES, "conf_dir": paths.CNI_CONFIG},
        "registry": {
            "config_path": registries.DIRECTORY,
            **({"configs": logins} if logins else {}),
        },
        "containerd": {"runtimes": {"runc": {"runtime_type": _RUNC}}},
    }
    own = {"version": 2, "plugins": {_CRI: cri}}
    merged = overlay.without_nulls(overlay.laid_over(own, section["config"]))
    # Every runtime that is built on runc has to use the kubelet's cgroup driver.
    for runtime in merged["plugins"][_CRI]["containerd"]["runtimes"].values():
        if isinstance(runtime, dict) and runtime.get("runtime_type") == _RUNC:
            runtime |= overlay.laid_over({"options": {"SystemdCgroup": True}}, runtime)
    return merged


def _unit_files(context: RenderContext, pinned: tuple[Download, ...]) -> dict[str, File]:
    """The unit stays the package's. A drop-in changes it, if anything has to."""
    variables, limit = proxy.variables(context), context.machine.has_huge_nr_open
    if not (pinned or variables or limit):
        return {}
    drop_in = render.template(
        "containerd/files/saltern.conf.j2",
        programs=_directories(pinned),
        environment=_PROXY if variables else None,
        limits_files=limit,
    )
    secrets = {_PROXY: secret_file(render.environment(variables))} if variables else {}
    return {_DROP_IN: File(drop_in), **secrets}


def _directories(pinned: tuple[Download, ...]) -> list[str]:
    return [str(PurePosixPath(download.programs[0]).parent) for download in pinned]


CONTAINERD = Component(
    name=NAME,
    label="containerd",
    roles=KUBELET_ROLES,
    stage=Stage.PODS,
    render=_containerd,
    enabled=lambda settings: bool(settings["containerd"]["managed"]),
    unit="containerd",
    packaged=True,
    gate=Gate.PODS,
    drains=lambda old, new: old.inputs.get("programs") != new.inputs.get("programs"),
)
