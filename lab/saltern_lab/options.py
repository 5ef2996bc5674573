"""What a lab was booted with. It is on disk, since a host may be booted or reinstalled later."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from saltern_lab import layout

_FILE = layout.STATE / "options.json"


@dataclass(frozen=True)
class Options:
    site: bool = False
    salt_3006: Sequence[str] = ()  # the hosts that run it
    care: bool = False  # the master takes snapshots and renews certificates unasked
    debian: int = layout.DEBIAN
    ipv6: bool = False
    kubeadm: bool = False
    dual_stack: bool = False  # the other family too

    @classmethod
    def load(cls) -> "Options":
        with suppress(FileNotFoundError, PermissionError):
            return cls(**json.loads(_FILE.read_text()))
        return cls()

    def save(self) -> None:
        _FILE.write_text(json.dumps(asdict(self)))

    @property
    def subnet(self) -> layout.Subnet:
        return layout.IPV6 if self.ipv6 else layout.IPV4

    @property
    def subnets(self) -> list[layout.Subnet]:
        other = layout.IPV4 if self.ipv6 else layout.IPV6
        return [self.subnet, other] if self.dual_stack else [self.subnet]

    @property
    def hosts(self) -> dict[str, str]:
        site = layout.site_addresses(self.subnet) if self.site else {}
        return {**layout.addresses(self.subnet), **site}
