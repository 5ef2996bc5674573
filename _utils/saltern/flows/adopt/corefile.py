"""What a site has changed in kubeadm's Corefile."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

# Saltern's Corefile has these too, or answers the same without them.
_HARMLESS = (
    *("bufsize", "cache", "debug", "errors", "forward", "health", "loadbalance"),
    *("log", "loop", "prometheus", "ready", "reload"),
)
# The options of those that kubeadm writes itself.
_USUAL = ("disable", "fallthrough", "lameduck", "max_concurrent", "pods insecure", "ttl")


@dataclass
class Corefile:
    upstreams: list[str] = field(default_factory=list)
    zones: dict[str, list[str]] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)  # what changes answers, and has no setting
    domains: set[str] = field(default_factory=set)  # in which it serves the cluster's names
    options: set[str] = field(default_factory=set)

    def dropped(self, domain: str) -> set[str]:
        """What Saltern's Corefile lacks, although it answers for the cluster's `domain` too."""
        usual = {domain, "in-addr.arpa", "ip6.arpa"}
        return {*(f"zone {name}" for name in self.domains - usual), *self.options}


def read(text: str) -> Corefile:
    found = Corefile()
    for zones, plugin, arguments, is_option in _plugins(text):
        if is_option:
            if not (option := " ".join([plugin, *arguments])).startswith(_USUAL):
                found.options.add(f"option `{option}`")
        elif plugin == "kubernetes":
            found.domains.update(zone.rstrip(".") for zone in arguments or filter(None, zones))
        elif plugin == "forward" and arguments[1:] != ["/etc/resolv.conf"]:
            source, *servers = arguments
            for zone in zones if source == "." else [source.rstrip(".")]:
                if zone:
                    found.zones[zone] = servers
                else:
                    found.upstreams = servers
        elif plugin not in _HARMLESS and plugin not in found.others:
            found.others.append(plugin)
    return found


def _plugins(text: str) -> Iterator[tuple[list[str], str, list[str], bool]]:
    """Each plugin and option, with the zones of its server block. The root zone is empty."""
    depth, zones = 0, list[str]()
    for line in text.splitlines():
        words = line.partition("#")[0].split()
        plain = [word for word in words if word not in "{}"]
        if depth == 0 and "{" in words:
            zones = [re.sub(r"\.?(:53)?,?$", "", zone) for zone in plain]
        elif plain:
            yield zones, plain[0], plain[1:], depth > 1
        depth += words.count("{") - words.count("}")
