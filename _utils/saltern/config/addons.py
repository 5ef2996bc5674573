"""`addons`: the site's own manifests, in the order in which the pillar has them."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from saltern.common import addon_manifest
from saltern.common.errors import InvalidInput
from saltern.common.model import Settings
from saltern.config import formats, sources, values

_name = values.matching(
    r"[a-z0-9][a-z0-9._-]{0,62}", "a name of lower-case letters, digits and . _ -"
)
# Applied twice, these would be changed back and forth by every update.
_SALTERNS = ("ConfigMap/coredns", "Deployment/coredns", "Service/kube-dns")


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


def _addon(key: str, value: object) -> dict[str, Any]:
    entry = {"source": value} if isinstance(value, str) else value
    given = values.fields({"source": _source, "manifest": _manifest})(key, entry)
    if len(given) != 1:
        raise InvalidInput(f"{key}: needs either `source` or `manifest`.")
    return {"manifest": given.popitem()[1]}


def read(key: str, value: object) -> dict[str, dict[str, Any]]:
    found = values.mapping_of(_name, _addon)(key, value)
    order = (_name(key, name) for name in value) if isinstance(value, Mapping) else ()
    return {name: found[name] for name in order}


def obstacles(settings: Settings) -> Iterator[str]:
    holders: dict[tuple[str, ...], str] = {}
    for name, addon in settings["addons"].items():
        text = addon["manifest"]
        for item in () if sources.is_unread(text) else addon_manifest.references(text):
            identity = item.api_version.rpartition("/")[0], item.kind, item.namespace, item.name
            if item.namespace == "kube-system" and f"{item.kind}/{item.name}" in _SALTERNS:
                yield f"addons.{name}: {item.title} is Saltern's. Set it under `coredns:` instead."
            elif holders.setdefault(identity, name) != name and item.kind != "Namespace":
                yield f"addons.{name}: {item.title} is in addons.{holders[identity]} too. Keep one."
