"""`addons`: the site's own manifests and helm charts, in the order in which the pillar has them."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from saltern.common import addon_manifest
from saltern.common.errors import InvalidInput
from saltern.common.model import Cluster, Settings
from saltern.config import formats, sources, values

MAX_OBJECTS = 5000  # one ConfigMap lists them
_MAX_RELEASE_NAME = 53
_GZIP = b"\x1f\x8b"

_name = values.matching(
    r"[a-z0-9][a-z0-9._-]{0,62}", "a name of lower-case letters, digits and . _ -"
)
_chart_url = values.matching(
    rf"(?:https?|oci)://{formats.REGISTRY_HOST}/{formats.URL_CHARACTERS}+",
    "the salt://, https:// or oci:// URL of a chart",
)
_chart_version = values.matching(
    r"v?[0-9]+\.[0-9]+\.[0-9]+[\w.+-]*", "one release, such as '1.2.3'"
)
# Applied twice, these would be changed back and forth by every update.
_SALTERNS = ("ConfigMap/coredns", "Deployment/coredns", "Service/kube-dns")
# The workloads and the charts of networks that give Pods addresses of their own.
_NETWORK = re.compile(
    r"antrea(-agent)?|calico-node|canal|cilium|(kube-)?flannel(-ds)?|kube-ovn(-cni)?|weave-net"
    r"|tigera-operator"
)


def _checked(key: str, value: object) -> str:
    try:
        found = addon_manifest.references(text := str(value))
    except InvalidInput as error:
        raise InvalidInput(f"{key}: {error}") from None
    if not found:
        raise InvalidInput(f"{key}: holds no object.")
    return text


def _source(key: str, value: object) -> str | sources.Source:
    if not (isinstance(value, str) and value.strip().startswith(sources.SCHEME)):
        raise InvalidInput(f"{key}: expected a salt:// URL. Put the file in a file root.")
    return sources.text_or_url(_checked)(key, value)


def _manifest(key: str, value: object) -> str | sources.Source:
    if isinstance(value, Mapping | list | tuple):
        objects = formats.plain(key, [value] if isinstance(value, Mapping) else value)
        value = "".join(
            f"---\n{json.dumps(item, indent=2, ensure_ascii=False)}\n" for item in objects
        )
    return sources.text_or_url(_checked)(key, value)


def _chart(key: str, value: object) -> str:
    url = formats.without_credentials(key, value)
    return sources.checked_url(key, url) if sources.is_unread(url) else _chart_url(key, url)


def _archive(key: str, content: object) -> str:
    if not (isinstance(content, bytes) and content.startswith(_GZIP)):
        raise InvalidInput(f"{key}: is not a chart's archive. Make one with `helm package`.")
    return base64.b64encode(content).decode()


_fields = values.fields(
    {
        "source": _source,
        "manifest": _manifest,
        "chart": _chart,
        "version": _chart_version,
        "namespace": values.matching(formats.DNS_LABEL, "the name of a namespace"),
        "values": formats.plain_mapping,
    }
)


def _addon(key: str, value: object) -> dict[str, Any]:
    given = _fields(key, {"source": value} if isinstance(value, str) else value)
    if len(given.keys() & {"source", "manifest", "chart"}) != 1:
        raise InvalidInput(f"{key}: needs one of `source`, `manifest` and `chart`.")
    if not (url := given.get("chart")):
        if len(given) > 1:
            raise InvalidInput(f"{key}: only a `chart` takes `namespace`, `version` and `values`.")
        return {"manifest": given.popitem()[1]}
    if url.startswith("oci://") != ("version" in given):
        raise InvalidInput(f"{key}: an oci:// chart needs a `version`, and no other takes one.")
    archive = sources.Source(f"{key}.chart", url, _archive) if sources.is_unread(url) else None
    return {"namespace": "default", "version": None, "values": {}, "archive": archive, **given}


def read(key: str, value: object) -> dict[str, dict[str, Any]]:
    found = values.mapping_of(_name, _addon)(key, value)
    for name in (name for name, addon in found.items() if "chart" in addon):
        if len(name) > _MAX_RELEASE_NAME or not re.fullmatch(formats.DNS_NAME, name):
            raise InvalidInput(
                f"{key}.{name}: helm needs a name of up to {_MAX_RELEASE_NAME} letters, digits "
                "and '-'."
            )
    order = (_name(key, name) for name in value) if isinstance(value, Mapping) else ()
    return {name: found[name] for name in order}


def obstacles(cluster: Cluster) -> Iterator[str]:
    settings, holders = cluster.settings, dict[tuple[str, ...], str]()
    for name, addon in settings["addons"].items():
        key = f"addons.{name}"
        if "chart" in addon:
            yield from _chart_obstacles(key, addon["chart"], cluster)
            continue
        if sources.is_unread(addon["manifest"]):
            continue
        contents = addon_manifest.read(addon["manifest"])
        yield from (f"{key}: {text}" for text in contents.ambiguities[:3])
        for item in contents.references:
            identity = item.group, item.kind, item.namespace, item.name
            is_dns = item.namespace == "kube-system" and f"{item.kind}/{item.name}" in _SALTERNS
            if is_dns and cluster.settings["coredns"]["managed"]:
                yield f"{key}: {item.title} is Saltern's. Set it under `coredns:` instead."
            elif holders.setdefault(identity, name) != name and item.kind != "Namespace":
                yield f"{key}: {item.title} is in addons.{holders[identity]} too. Keep one."
            if item.kind in ("DaemonSet", "Deployment"):
                yield from _second_network(key, item.name, settings)
    if len(holders) > MAX_OBJECTS:
        yield f"addons: the manifests have more than the limit of {MAX_OBJECTS:,} objects."


def _chart_obstacles(key: str, url: str, cluster: Cluster) -> Iterator[str]:
    if url.startswith("http://") and not cluster.options["downloads"]["allow_unverified"]:
        yield (
            f"{key}.chart: anybody on the network could replace what comes over plain http. Use "
            "https:// or salt://, or set downloads.allow_unverified: true."
        )
    name = re.sub(r"(-v?[0-9].*)?\.tgz$", "", url.rpartition("/")[2])
    yield from _second_network(key, name, cluster.settings)


def _second_network(key: str, name: str, settings: Settings) -> Iterator[str]:
    if settings["cni"]["plugin"] == "flannel" and _NETWORK.fullmatch(name):
        yield (
            f"{key}: {name} is a Pod network, and so is flannel. Each would take Pods from the "
            "other. Take it out, or bootstrap with cni.plugin: none."
        )
