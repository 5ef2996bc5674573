"""The lab's names, addresses and directories."""

from pathlib import Path
from typing import Any

import yaml

DATA = Path(__file__).resolve().parent / "data"
STATE = Path("/var/lib/saltern-lab")
SUITE = "bookworm"

MASTER = "admin"
GATEWAY = "192.0.2.1"
PREFIX_LENGTH = 24
API_NAME = "api.lab.test"
MIRROR_NAME = "mirror.lab.test"
SITE_HOSTS = {"storage": "192.0.2.50"}  # minions of a site that are in no cluster


def cluster() -> dict[str, Any]:
    """What `cluster.sls` has under `saltern:`."""
    settings: dict[str, Any] = yaml.safe_load((DATA / "cluster.sls").read_text())["saltern"]
    return settings


def addresses() -> dict[str, str]:
    return {name: node["address"] for name, node in cluster()["nodes"].items()}


def etc_hosts() -> str:
    hosts = addresses()
    names = {
        "localhost": "127.0.0.1",
        **hosts,
        **SITE_HOSTS,
        API_NAME: hosts[MASTER],
        MIRROR_NAME: GATEWAY,
    }
    return "".join(f"{address} {name}\n" for name, address in names.items())
