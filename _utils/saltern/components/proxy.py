"""The proxy for packages, downloads and image pulls. Its URL may hold a password."""

import re
from collections.abc import Sequence

from saltern.common.model import Settings, ranges
from saltern.components.spec import RenderContext

_SCHEMES = ("http", "https")


def variables(context: RenderContext) -> dict[str, str]:
    kubernetes = context.settings["kubernetes"]
    own = (
        *("localhost", context.loopback, *context.addresses, context.cluster.external_name),
        *(*ranges(context.settings, "pod_cidr"), *ranges(context.settings, "service_cidr")),
        *(".svc", f".{kubernetes['dns_domain']}"),
    )
    return _variables(context.settings, own)


def for_addons(context: RenderContext) -> dict[str, str]:
    """They name no node, since every admin node has the same add-ons."""
    return _variables(context.settings, ("localhost", context.loopback))


def _variables(settings: Settings, direct: Sequence[str]) -> dict[str, str]:
    """In lower and upper case, since programs differ in which they read. Empty without a proxy."""
    proxy = settings["proxy"]
    found = {f"{scheme}_proxy": proxy[scheme] for scheme in _SCHEMES if proxy[scheme]}
    if not found:
        return {}
    found["no_proxy"] = ",".join(dict.fromkeys([*direct, *proxy["no_proxy"]]))
    return {**found, **{name.upper(): value for name, value in found.items()}}


def serves(settings: Settings, url: str) -> bool:
    scheme = url.partition("://")[0]
    return scheme in _SCHEMES and bool(settings["proxy"][scheme])


def shown(settings: Settings) -> dict[str, str]:
    proxy = settings["proxy"]
    urls = {f"{key} proxy": re.sub(r"//.*@", "//", proxy[key]) for key in _SCHEMES if proxy[key]}
    return urls | ({"no_proxy": ",".join(proxy["no_proxy"])} if urls and proxy["no_proxy"] else {})
