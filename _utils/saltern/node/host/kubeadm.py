"""What kubeadm has set up on this host. Looking changes nothing, and only `keys` is secret."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypedDict

import yaml

from saltern.common import paths, pki
from saltern.common.errors import SalternError
from saltern.node.etcd.client import Connection
from saltern.node.etcd.survey import survey
from saltern.node.host import units

Given = dict[str, list[str]]  # each flag, with its value each time that it is given

# By component, the name of its static Pod's manifest.
MANIFESTS = {
    "etcd": "etcd.yaml",
    "apiserver": "kube-apiserver.yaml",
    "controller_manager": "kube-controller-manager.yaml",
    "scheduler": "kube-scheduler.yaml",
}
ENCRYPTION = "encryption-provider-config"
_ADMISSION = "admission-control-config-file"
# The flags whose files hold no credential. No other file's text leaves the host.
PUBLIC_FILES = (
    *(_ADMISSION, "audit-policy-file", "authentication-config"),
    *("authorization-config", "config", "oidc-ca-file", "tracing-config-file"),
)
# By CA, the API server's flag that names its certificate. kubeadm keeps the key beside it.
_CAS = {
    "etcd": "etcd-cafile",
    "kubernetes": "client-ca-file",
    "front-proxy": "requestheader-client-ca-file",
}
_LOCAL_PROVIDERS = {"identity", "aescbc", "aesgcm", "secretbox"}


class StaticPod(TypedDict):
    image: str
    flags: Given  # with paths as the host has them
    files: dict[str, str]  # by flag
    included: dict[str, str]  # by name, the files that the admission configuration names
    extras: list[str]  # what it has beside its command


class Kubelet(TypedDict):
    flags: Given
    config: dict[str, Any]


class Proxy(TypedDict):
    """A haproxy that is not Saltern's."""

    ports: list[str]
    servers: list[str]


class Pki(TypedDict):
    cas: dict[str, str]  # each one's certificate
    without_key: list[str]
    names: list[str]  # in the API server's certificate
    has_other_encryption: bool  # than of Secrets alone, with keys in the file


class Description(TypedDict):
    pods: dict[str, StaticPod]  # by component
    other_pods: list[str]
    copies: list[str]  # those of them that are kubeadm's own under another name
    kubelet: Kubelet | None
    haproxy: Proxy | None
    pki: Pki | None
    etcd: dict[str, Any] | None  # a `Survey`


def describe() -> Description:
    directory = Path(paths.STATIC_PODS)
    pods = {
        name: _static_pod(directory / file)
        for name, file in MANIFESTS.items()
        if (directory / file).exists()
    }
    others = sorted({path.name for path in directory.glob("[!.]*")} - {*MANIFESTS.values()})
    api = pods["apiserver"]["flags"] if "apiserver" in pods else None
    return Description(
        pods=pods,
        other_pods=others,
        copies=[name for name in others if _is_copy(directory / name)],
        kubelet=_kubelet(),
        haproxy=_haproxy(),
        pki=_pki(api) if api else None,
        etcd=_etcd(api) if api and "etcd" in pods else None,
    )


def keys() -> dict[str, Any]:
    """The CAs' keys, the service-account key, and the providers that Secrets are stored with."""
    api = _static_pod(Path(paths.STATIC_PODS, MANIFESTS["apiserver"]))["flags"]
    return {
        "cas": {name: _text(_key_beside(api[flag][-1])) for name, flag in _CAS.items()},
        "service_account": _text(api["service-account-signing-key-file"][-1]),
        "providers": _providers(api),
    }


def ca_keys_left() -> list[Path]:
    """The CAs' keys that are still on a host whose API server has been set aside."""
    manifest = Path(paths.ASIDE + paths.STATIC_PODS, MANIFESTS["apiserver"])
    api = _flags(_document(manifest)["spec"])[1] if manifest.exists() else {}
    found = {_key_beside(api[flag][-1]) for flag in _CAS.values() if flag in api}
    return sorted(filter(Path.exists, found))


def parsed(words: Sequence[str]) -> Given:
    """From `--name=value`, `--name value` and `--name`."""
    found = defaultdict(list)
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            separate = "true" if following.startswith("-") else following
            found[name].append(value if equals else separate)
    return dict(found)


def _static_pod(path: Path) -> StaticPod:
    spec = _document(path)["spec"]
    container, *others = spec["containers"]
    given, flags, mounts = _flags(spec)
    sidecars = (*others, *(spec.get("initContainers") or ()))
    files = {name: _text(flags[name][-1]) for name in PUBLIC_FILES if any(flags.get(name, ()))}
    included = dict[str, str]()
    if _ADMISSION in files:
        outer, directory = (
            _document(flags[_ADMISSION][-1]),
            PurePosixPath(given[_ADMISSION][-1]).parent,
        )
        for plugin in (each for each in outer.get("plugins") or () if each.get("path")):
            text = _text(_on_host(os.path.normpath(directory / plugin["path"]), mounts))
            # A relative path is beside the outer file, wherever that is put.
            plugin["path"] = f"admission-{plugin['name']}.yaml"
            included[plugin["path"]], files[_ADMISSION] = text, yaml.safe_dump(outer)
    return StaticPod(
        image=container["image"],
        flags=flags,
        files=files,
        included=included,
        extras=[
            *(f"the variable {each['name']}" for each in container.get("env") or ()),
            *(f"the container {each['name']}" for each in sidecars),
            *(field for field in ("hostAliases", "dnsConfig") if spec.get(field)),
        ],
    )


def _flags(spec: Mapping[str, Any]) -> tuple[Given, Given, dict[str, str]]:
    """As the container has them, and with the host's paths. Last, its mounts."""
    container = spec["containers"][0]
    volumes = {each["name"]: each.get("hostPath", {}) for each in spec.get("volumes") or ()}
    mounts = {
        mount["mountPath"]: volumes[mount["name"]]["path"]
        for mount in container.get("volumeMounts") or ()
        if volumes[mount["name"]]
    }
    given = parsed([*container.get("command", ()), *container.get("args", ())])
    flags = {name: [_on_host(value, mounts) for value in given[name]] for name in given}
    return given, flags, mounts


def _is_copy(path: Path) -> bool:
    """The kubelet reads a file such as etcd.yaml.bak too."""
    try:
        metadata = _document(path).get("metadata")
    except SalternError:
        return False
    return isinstance(metadata, dict) and f"{metadata.get('name')}.yaml" in MANIFESTS.values()


def _on_host(value: str, mounts: Mapping[str, str]) -> str:
    path = PurePosixPath(value)
    mount = max(filter(path.is_relative_to, mounts), key=len, default=None)
    return str(PurePosixPath(mounts[mount], path.relative_to(mount))) if mount else value


def _kubelet() -> Kubelet | None:
    """As it runs: its flags come from several files. None if there is none but Saltern's."""
    pid = units.shown("kubelet", "MainPID")
    if pid == "0":
        return None
    program, *words = os.fsdecode(Path("/proc", pid, "cmdline").read_bytes())[:-1].split("\0")
    if program.startswith(paths.BINARIES):
        return None
    flags = parsed(words)
    config = _document(flags["config"][-1]) if "config" in flags else {}
    # Headers may hold a credential. The URL is enough to show that they were there.
    config.pop("staticPodURLHeader", None)
    flags.pop("manifest-url-header", None)
    return Kubelet(flags=flags, config=config)


def _haproxy() -> Proxy | None:
    text = _text(paths.HAPROXY_CONFIG) if Path(paths.HAPROXY_CONFIG).exists() else ""
    binds = re.findall(r"(?m)^\s*bind\s+(\S+)", text)
    if not binds or paths.directory("haproxy") in text:
        return None
    return Proxy(
        ports=sorted({each.rpartition(":")[2] for bind in binds for each in bind.split(",")}),
        servers=sorted(set(re.findall(r"(?m)^\s*server\s+\S+\s+(\S+)", text))),
    )


def _pki(api: Given) -> Pki:
    files = {name: api[flag][-1] for name, flag in _CAS.items() if flag in api}
    return Pki(
        cas={name: _text(path) for name, path in files.items()},
        without_key=[name for name in _CAS if not _has_key(files.get(name))],
        names=pki.host_names(_text(api["tls-cert-file"][-1])),
        has_other_encryption=not _providers(api),
    )


def _has_key(certificate: str | None) -> bool:
    return certificate is not None and _key_beside(certificate).exists()


def _key_beside(certificate: str) -> Path:
    return Path(certificate).with_suffix(".key")


def _providers(api: Given) -> list[dict[str, Any]]:
    """None at all if the file does more than Saltern's own could."""
    if ENCRYPTION not in api:
        return [{"identity": {}}]
    first, *others = _document(api[ENCRYPTION][-1])["resources"]
    is_local = _LOCAL_PROVIDERS.issuperset(kind for each in first["providers"] for kind in each)
    is_plain = is_local and first["resources"] == ["secrets"] and not others
    return list(first["providers"]) if is_plain else []


def _etcd(api: Given) -> dict[str, Any] | None:
    files = (api[f"etcd-{name}file"][-1] for name in ("ca", "cert", "key"))
    try:
        return survey(Connection(api["etcd-servers"][-1].split(","), *files)).to_dict()
    except SalternError:
        return None


def _document(path: str | Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(_text(path)))
    except (yaml.YAMLError, TypeError, ValueError):
        # PyYAML would quote the line, which may hold a key.
        raise SalternError(f"{path} is not one YAML mapping.") from None


def _text(path: str | Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise SalternError(f"Cannot read {path}: {error.strerror}.") from None
