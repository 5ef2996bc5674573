"""What dpkg knows of this host's packages."""

import hashlib
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from saltern.node.host import programs

_FORMAT = r"${Package}\t${db:Status-Status}\t${Provides}\t${Conffiles}"


@dataclass(frozen=True)
class Package:
    name: str
    is_installed: bool  # one that was removed may have left its configuration files
    provides: Collection[str]
    shipped: Mapping[str, str]  # the MD5 of each configuration file, as the package has it


def known() -> list[Package]:
    """Every package. Empty on a system without dpkg, which flows refuse anyway."""
    if not shutil.which("dpkg-query"):
        return []
    entries = programs.output("dpkg-query", "--show", f"--showformat={_FORMAT}\f").split("\f")
    return [
        Package(
            name,
            status not in ("not-installed", "config-files"),
            re.findall(r"(?:^|, )([^ ,]+)", provides),
            dict(re.findall(r"(?m)^ (.+) ([0-9a-f]{32})\b", files)),
        )
        for name, status, provides, files in (each.split("\t") for each in entries if each)
    ]


def is_as_shipped(packages: Sequence[Package], path: Path) -> bool:
    digest = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    return any(package.shipped.get(str(path)) == digest for package in packages)


def in_place_of(packages: Sequence[Package], names: Collection[str]) -> str:
    """An installed package that stands in for one of these, as Docker's containerd.io does."""
    others = (each for each in packages if each.is_installed and each.name not in names)
    return next((each.name for each in others if {*names} & {*each.provides}), "")
