"""Load the clusters in tests/library/formatN/, as earlier releases left them, into a World."""

import json
import lzma
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from saltern import config
from tests.support.fleet import StandInHost, _Seat
from tests.support.world import World


@dataclass(frozen=True)
class Release:
    record_format: int
    idle: tuple[str, ...]
    stopped: tuple[str, ...]

    def __str__(self):
        return f"format{self.record_format}"

    @property
    def directory(self):
        return Path(__file__).parents[1] / "library" / str(self)

    def read(self, name):
        """Its raw `pillar`, the record's `files`, the `fleet`, and the flow that was `stopped`."""
        text = lzma.decompress((self.directory / f"{name}.json.xz").read_bytes())
        return json.loads(text, object_hook=_bytes_or_mapping)

    def load(self, name, directory):
        """Fields that the stand-in has gained since keep their defaults."""
        fixture = self.read(name)
        fleet, files = fixture["fleet"], fixture["files"]
        fleet["hosts"] = {name: _host(fields) for name, fields in fleet["hosts"].items()}
        fleet["seats"] = [_Seat(**fields) for fields in fleet["seats"]]
        fleet["addons"] = set(fleet["addons"])
        for node in fleet["nodes"].values():
            node.setdefault("evicted", False)
        world = World.restored(directory, (config.load(fixture["pillar"]), files, fleet))
        for name, text in files.items():
            if self.record_format == 1 and "/nodes/" in name:
                _install(world.fleet.hosts[Path(name).stem], json.loads(text)["data"]["current"])
        return world


_STOPPED = (
    "first-bootstrap",
    "adding-a-member",
    "update",
    "update-with-reboot",
    "removal-of-healthy",
    "removal-of-dead",
    "restore",
    "reset",
)
format1 = Release(1, ("idle",), _STOPPED)
format3 = Release(3, ("idle", "rotated", "adopted"), (*_STOPPED, "rotation"))
RELEASES = (format1, format3)


def _install(host, assigned):
    """The first release's stand-in kept no binaries and no sysctls."""
    if "host" in assigned and "host" in host.files:
        spec = assigned["host"]["spec"]
        host.install(spec["inputs"]["sysctls"], spec["downloads"])


def _bytes_or_mapping(mapping):
    return mapping["latin-1"].encode("latin-1") if mapping.keys() == {"latin-1"} else mapping


def _host(fields):
    host = StandInHost(fields["name"], fields["address"])
    for name, value in fields.items():
        kind = type(getattr(host, name, None))
        setattr(host, name, kind(value) if kind in (set, frozenset, Counter) else value)
    return host
