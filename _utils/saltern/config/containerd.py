"""The `containerd` section, of the cluster or of a pool."""

from collections.abc import Iterator, Mapping
from typing import Any

from saltern.common import flags, overlay, versions
from saltern.common.errors import InvalidInput
from saltern.common.model import Settings
from saltern.config import files, formats, reserved, values

_CRI = ("plugins", "io.containerd.grpc.v1.cri")
_IN_VERSION_2 = f'it under plugins."{_CRI[1]}", as version 2 of the format has it,'
_RESERVED: reserved.Table = {
    ("version",): reserved.Only(2),
    # Moved on a live node, these would lose track of its containers.
    ("root",): reserved.Only("/var/lib/containerd"),
    ("state",): reserved.Only("/run/containerd"),
    ("grpc", "address"): reserved.Only("/run/containerd/containerd.sock"),
    # In containerd 1, an imported section replaces Saltern's.
    ("imports",): "what those files hold here",
    (*_CRI, "containerd", "runtimes", "runc", "options", "SystemdCgroup"): reserved.Only(True),
    (*_CRI, "sandbox_image"): "kubernetes.pause_image",
    **{(*_CRI, "cni", name): None for name in ("bin_dir", "conf_dir")},
    **{
        (*_CRI, "registry", name): "`registries`"
        for name in ("auths", "config_path", "configs", "mirrors")
    },
    ("plugins", "cri"): _IN_VERSION_2,
    ("plugins", "io.containerd.cri.v1.images"): _IN_VERSION_2,
    ("plugins", "io.containerd.cri.v1.runtime"): _IN_VERSION_2,
}


def _config(key: str, value: object) -> dict[str, Any]:
    config = formats.plain_mapping(key, value)
    problems = values.Problems(dict.fromkeys(reserved.problems(key, config, _RESERVED)))
    problems.raise_any()
    if _has_null_in_list(config):
        raise InvalidInput(f"{key}: has an empty value in a list, which TOML cannot hold.")
    return config


def _has_null_in_list(data: object, *, in_list: bool = False) -> bool:
    if isinstance(data, dict):
        return any(_has_null_in_list(item, in_list=in_list) for item in data.values())
    if isinstance(data, list):
        return any(_has_null_in_list(item, in_list=True) for item in data)
    return in_list and data is None


READERS: Mapping[str, values.Reader[Any]] = {
    "version": values.optional(formats.version),
    "runc_version": formats.version,
    "config": _config,
    "files": files.read,
}


def obstacles(key: str, containerd: flags.Section, settings: Settings) -> Iterator[str]:
    version = containerd["version"]
    if version and (problem := versions.containerd_problem(settings, version)):
        yield f"{key}.version: {problem}"
    given = dict(overlay.leaves(containerd["config"]))
    default = str(given.get((*_CRI, "containerd", "default_runtime_name")) or "runc")
    if default != "runc" and not given.get(
        (*_CRI, "containerd", "runtimes", default, "runtime_type")
    ):
        yield f"{key}.config: the default runtime {values.show(default)} needs a runtime_type."
