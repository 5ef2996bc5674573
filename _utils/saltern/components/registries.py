"""How containerd reaches each registry: its mirrors, its CA and its login."""

from typing import Any
from urllib.parse import urlsplit

from saltern.common.model import Settings
from saltern.components import toml
from saltern.components.spec import File

DIRECTORY = "/etc/containerd/certs.d"


def files(settings: Settings) -> dict[str, File]:
    found = {}
    for name, registry in settings["registries"].items():
        if registry["ca"]:
            found[_ca(name)] = File(registry["ca"])
        # containerd 1.6 rejects this file if it names no host.
        if registry["mirrors"]:
            hosts = {url: _mirror(settings, name, url) for url in registry["mirrors"]}
            server = {"server": f"https://{_server(name)}", **_trust(settings, name)}
            found[f"{DIRECTORY}/{name}/hosts.toml"] = File(toml.document({**server, "host": hosts}))
    return found


def logins(settings: Settings) -> dict[str, Any]:
    """These go in containerd's configuration: the kubelet's does not cover the pause image."""
    return {
        _server(name): {"auth": {key: registry[key] for key in ("username", "password")}}
        for name, registry in settings["registries"].items()
        if registry["username"]
    }


def shown(settings: Settings) -> dict[str, str]:
    parts = {
        name: [
            *registry["mirrors"],
            *["a CA"] * bool(registry["ca"]),
            *["a login"] * bool(registry["username"]),
        ]
        for name, registry in settings["registries"].items()
    }
    return {f"registry {name}": ", ".join(own) for name, own in parts.items() if own}


def _mirror(settings: Settings, name: str, url: str) -> dict[str, Any]:
    """It is trusted by its own entry's CA, or else by its registry's."""
    parts = urlsplit(url)
    # containerd adds /v2 to a path, which a mirror that serves many registries has in front.
    path = {"override_path": True} if parts.path.startswith("/v2/") else {}
    trust = _trust(settings, parts.netloc.lower()) or _trust(settings, name)
    return {"capabilities": ["pull", "resolve"], **path, **trust}


def _trust(settings: Settings, name: str) -> dict[str, str]:
    return {"ca": _ca(name)} if settings["registries"].get(name, {}).get("ca") else {}


def _ca(name: str) -> str:
    return f"{DIRECTORY}/{name}/ca.crt"


def _server(name: str) -> str:
    return "registry-1.docker.io" if name == "docker.io" else name
