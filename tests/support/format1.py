"""Load the clusters in tests/library/format1/, as the first release left them, into a World."""

import json
import lzma
from collections import Counter
from pathlib import Path

from saltern import config
from tests.support.fleet import StandInHost, _Seat
from tests.support.world import World

DIRECTORY = Path(__file__).parents[1] / "library" / "format1"
STOPPED = (
    "first-bootstrap",
    "adding-a-member",
    "update",
    "update-with-reboot",
    "removal-of-healthy",
    "removal-of-dead",
    "restore",
    "reset",
)
NAMES = ("idle", *STOPPED)


def read(name):
    """Its raw `pillar`, the record's `files`, the `fleet`, and the flow that was `stopped`."""
    text = lzma.decompress((DIRECTORY / f"{name}.json.xz").read_bytes())
    return json.loads(text, object_hook=_bytes_or_mapping)


def load(name, directory):
    """Fields that the stand-in has gained since keep their defaults."""
    fixture = read(name)
    fleet = fixture["fleet"]
    fleet["hosts"] = {name: _host(fields) for name, fields in fleet["hosts"].items()}
    fleet["seats"] = [_Seat(**fields) for fields in fleet["seats"]]
    fleet["addons"] = set(fleet["addons"])
    for node in fleet["nodes"].values():
        node["evicted"] = False
    world = World.restored(directory, (config.load(fixture["pillar"]), fixture["files"], fleet))
    for name, text in fixture["files"].items():
        if "/nodes/" in name:
            _install(world.fleet.hosts[Path(name).stem], json.loads(text)["data"]["current"])
    return world


def _install(host, assigned):
    """That release's stand-in kept no binaries and no sysctls."""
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
